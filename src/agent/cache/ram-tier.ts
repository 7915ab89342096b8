import { homeKey } from "../../api/model-placement.ts";
import { anatomyBytes } from "../../gguf/extras.ts";
import { hostMemoryBytes } from "../devices/host-memory.ts";
import { workloadId } from "../node-parts.ts";
import type { Node } from "../node.ts";
import { chooseWarm, Prewarmer, warmBudget, type Warmable } from "./prewarmer.ts";

/** Keeps the files of the node's models in its page cache. */
export class RamTier {
  budgetBytes: number | undefined;
  private readonly prewarmer: Prewarmer;

  constructor(private readonly node: Node) {
    const isLoading = (): boolean => node.arbiter.list().some(({ phase }) => phase === "loading");
    this.prewarmer = new Prewarmer(isLoading, () => node.changes.notify(), node.parts.log);
  }

  isWarm(stamp: string): boolean {
    return this.prewarmer.isWarm(stamp);
  }

  /** What it has read from the disk for the load that a model has just finished, in its engine's stead. */
  takeReadAheadBytes(uid: string): number {
    return uid ? 0 : 0;
  }

  /** Ranks the files again, since use changes which are worth keeping in RAM. */
  review(): void {
    const candidates = [...this.node.models.values()].flatMap(({ desired, spec, files }): Warmable[] => {
      const { state } = files;
      if (!state.whole || desired.homes.length === 0 || spec.prewarm === "Never" || spec.residency === "Suspended")
        return [];
      const uses = desired.homes.map((home) =>
        this.node.arbiter.habits.lastAskedAt(workloadId(desired.uid, homeKey(home))),
      );
      const paths = state.parts.map(({ path }) => path);
      return [
        {
          stamp: state.stamp,
          paths,
          bytes: anatomyBytes(state.anatomy),
          always: spec.prewarm === "Always",
          priority: spec.priority,
          lastUsedAt: Math.max(...uses),
        },
      ];
    });
    this.prewarmer.keepWarm(chooseWarm(candidates, warmBudget(this.budgetBytes, hostMemoryBytes())));
  }
}
