import { join } from "node:path";
import { z } from "zod";
import { homeSchema } from "../api/model-placement.ts";
import type { DesiredState } from "../rpc/generated/berth.ts";
import { StoredFile } from "../runtime/stored.ts";

/** Tokens are not in it, so parsing a state drops them. */
const savedSchema = z.object({
  epoch: z.int(),
  reserveBytes: z.int().optional(),
  prewarmBudgetBytes: z.int().optional(),
  models: z.array(
    z.object({
      uid: z.string(),
      namespace: z.string(),
      name: z.string(),
      generation: z.int(),
      specJson: z.string(),
      homes: z.array(homeSchema),
    }),
  ),
  shares: z
    .array(
      z.object({
        uid: z.string(),
        name: z.string(),
        home: z.string(),
        head: z.string(),
        devices: z.array(z.string()),
        pinned: z.boolean(),
        priority: z.int(),
      }),
    )
    .default([]),
  peers: z
    .array(
      z.object({ node: z.string(), membership: z.string().optional(), control: z.string(), inference: z.string() }),
    )
    .default([]),
  survey: z.boolean().default(false),
});

/** The last desired state, so that an agent that restarts while the operator is away still serves. */
export class SavedState {
  private readonly file: StoredFile<DesiredState>;

  constructor(stateDir: string) {
    this.file = new StoredFile(join(stateDir, "desired.json"), 1, savedSchema);
  }

  read(): Promise<DesiredState | undefined> {
    return this.file.readIfWhole();
  }

  write(state: DesiredState): Promise<void> {
    return this.file.write(savedSchema.parse(state));
  }
}
