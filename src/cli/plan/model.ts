import { resolve } from "node:path";
import { readOnce, type Sources } from "../../agent/models/bundle.ts";
import { Downloads } from "../../agent/models/downloads.ts";
import { ModelFolders } from "../../agent/models/folders.ts";
import { Web, type WebRequest, type WebResponse } from "../../agent/models/web.ts";
import { NO_PROJECTOR } from "../../api/model-placement.ts";
import { isUnderWay } from "../../api/readiness.ts";
import { fileSource, localPathOf } from "../../api/source.ts";
import { formatDuration } from "../../api/units.ts";
import type { Anatomy } from "../../gguf/extras.ts";
import { partsOf } from "../../gguf/parts.ts";
import type { ModelPaths } from "../../llama/arguments.ts";
import type { LlamaBuild } from "../../llama/build.ts";
import type { PlanOptions } from "./options.ts";

export interface ReadModel {
  anatomy: Anatomy;
  /** A file that would have to be downloaded has a name in capitals. */
  paths: ModelPaths;
  isLocal: boolean;
}

const TIMEOUT_MS = 120_000;

/** Whoever runs the command may name any host. Their token goes to the hub alone. */
class OwnWeb extends Web {
  constructor() {
    const endpoint = process.env.HF_ENDPOINT || undefined;
    if (endpoint && !URL.canParse(endpoint)) throw new Error(`HF_ENDPOINT is "${endpoint}", which is not a URL.`);
    super(["*"], endpoint);
  }

  override fetch(target: string, request: WebRequest): Promise<WebResponse> {
    const isHub = URL.canParse(target) && new URL(target).origin === this.hub.origin;
    return super.fetch(target, { ...request, token: (isHub && process.env.HF_TOKEN) || undefined });
  }
}

const toSource = (given: string): string => (/^[a-z]+:\/\//i.test(given) ? given : fileSource(resolve(given)));

function pathOf(source: string | undefined, standIn: string): string {
  const path = source && localPathOf(source);
  return (path && partsOf(path)[0]) ?? `${standIn}.gguf`;
}

/** Reads the headers as an agent would. `scratchDir` stays empty. */
export async function readModel(
  model: string,
  { projector, draft, adapter = [] }: PlanOptions,
  build: LlamaBuild | undefined,
  scratchDir: string,
): Promise<ReadModel> {
  const sources = {
    source: toSource(model),
    projector: projector === undefined || projector === NO_PROJECTOR ? projector : toSource(projector),
    draft: draft === undefined ? undefined : toSource(draft),
    adapters: adapter.map(toSource),
  } satisfies Sources;
  const stores = {
    folders: new ModelFolders(["/"]),
    downloads: new Downloads(new OwnWeb(), scratchDir),
    engine: build ?? { version: "", knowsFamily: () => Promise.resolve(true) },
  };
  const state = await readOnce(sources, stores, AbortSignal.timeout(TIMEOUT_MS));
  if (state.whole) return { anatomy: state.anatomy, paths: state.paths, isLocal: true };

  const { anatomy, notReady } = state;
  if (!anatomy && isUnderWay(notReady)) throw new Error(`No header came within ${formatDuration(TIMEOUT_MS)}.`);
  if (!anatomy) throw new Error(notReady.message.replace("with spec.tokenSecretRef", "for the hub in HF_TOKEN"));
  const paths = {
    model: pathOf(sources.source, "MODEL"),
    projector: anatomy.projector && pathOf(sources.projector, "PROJECTOR"),
    draft: anatomy.draft && pathOf(sources.draft, "DRAFT"),
    adapters: sources.adapters.map((source, index) => pathOf(source, `ADAPTER-${index + 1}`)),
  };
  return { anatomy, paths, isLocal: false };
}
