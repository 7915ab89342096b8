import { NO_PROJECTOR, type PlacementSpec } from "../../api/model-placement.ts";
import { isUnderWay, ModelProblem, type NotReady } from "../../api/readiness.ts";
import { sum } from "../../api/units.ts";
import { describeAdapter, describeProjector, findMismatch, suitsModel } from "../../gguf/extras.ts";
import type { Adapter, Anatomy, Projector } from "../../gguf/extras.ts";
import { describeModel, type Shape } from "../../gguf/shape.ts";
import type { ModelPaths } from "../../llama/arguments.ts";
import type { Download as Progress } from "../../rpc/generated/berth.ts";
import { NO_NAMESPACE } from "./downloads.ts";
import type { LocalFile } from "./folders.ts";
import { AWAITING_HOME, ModelFiles, type Demand, type Describe, type Stores } from "./model-files.ts";

export type Sources = Pick<PlacementSpec, "source" | "sha256" | "projector" | "draft" | "adapters">;

export type BundleState =
  | { whole: true; anatomy: Anatomy; paths: ModelPaths; parts: LocalFile[]; stamp: string }
  /** `anatomy` is known once every header has been read, which is before a download begins. */
  | { whole: false; anatomy?: Anatomy; notReady: NotReady; download?: Progress };

export const sourcesKey = ({ source, sha256, projector, draft, adapters }: Sources): string =>
  JSON.stringify([source, sha256, projector, draft, adapters]);

const hostOf = (source: string): string => /^(hf|https:\/\/[^/]+)/.exec(source)?.[0] ?? "";

const pathOf = ({ state }: ModelFiles<unknown>): string => (state.whole ? (state.parts[0]?.path ?? "") : "");

/** All the files of one model on this node: its own, and its projector, draft and adapters. */
export class Bundle {
  state: BundleState;
  private readonly model: ModelFiles<Shape>;
  private readonly draft?: ModelFiles<Shape>;
  private readonly adapters: ModelFiles<Adapter>[];
  private projector?: { source: string; files: ModelFiles<Projector> };
  /** Each with its source. */
  private readonly members = new Map<ModelFiles<unknown>, string>();

  constructor(
    private readonly namespace: string,
    private readonly sources: Sources,
    private demand: Demand,
    private readonly stores: Stores,
    private readonly onChange: () => void,
  ) {
    const describeLoadable = describeFor(stores);
    this.model = this.follow(sources.source, describeLoadable, sources.sha256);
    this.draft = sources.draft === undefined ? undefined : this.follow(sources.draft, describeLoadable);
    this.adapters = (sources.adapters ?? []).map((source) => this.follow(source, describeAdapter));
    this.state = this.combine();
  }

  update(demand: Demand): void {
    this.demand = demand;
    for (const [files, source] of this.members) files.update(this.demandOf(source));
  }

  close(): void {
    for (const files of this.members.keys()) files.close();
  }

  async verify(): Promise<void> {
    await Promise.all([...this.members.keys()].map((files) => files.verify()));
  }

  private follow<T>(source: string, describe: Describe<T>, sha256?: string): ModelFiles<T> {
    const files = new ModelFiles(
      this.namespace,
      { source, sha256 },
      describe,
      this.demandOf(source),
      this.stores,
      () => {
        this.state = this.combine();
        this.onChange();
      },
    );
    this.members.set(files, source);
    return files;
  }

  /** A token is for the host of the model's own source, and goes to no other. */
  private demandOf(source: string): Demand {
    return hostOf(source) === hostOf(this.sources.source)
      ? this.demand
      : { housed: this.demand.housed, needsToken: false };
  }

  private followProjector(): ModelFiles<Projector> | undefined {
    const found = this.model.download?.hasStrayProjector ? undefined : this.model.state.projector;
    const named = this.sources.projector ?? found;
    const source = named === NO_PROJECTOR ? undefined : named;
    if (this.projector && this.projector.source !== source) {
      this.projector.files.close();
      this.members.delete(this.projector.files);
      this.projector = undefined;
    }
    if (source) this.projector ??= { source, files: this.follow(source, describeProjector) };
    return this.projector?.files;
  }

  /** One that nobody named must not keep a model from answering. */
  private isStray({ state, download }: ModelFiles<Projector>): boolean {
    const model = this.model.state.shape;
    if (this.sources.projector !== undefined || !model) return false;
    if (state.shape && !(suitsModel(state.shape, model) && state.shape.outputWidths.includes(model.width))) return true;
    if (state.whole) return false;
    return download ? ["InvalidModel", "SourceNotFound"].includes(state.notReady.reason) : !isUnderWay(state.notReady);
  }

  /** A stray in a folder is still watched, since it may be mended. One in a repository is given up. */
  private usableProjector(): ModelFiles<Projector> | undefined {
    const found = this.followProjector();
    if (!found || !this.isStray(found)) return found;
    this.model.download?.disownProjector();
    this.followProjector();
    return undefined;
  }

  private combine(): BundleState {
    const { draft, adapters } = this;
    const [model, projector] = [this.model.state.shape, this.usableProjector()];
    const members = [this.model, projector ?? [], draft ?? [], adapters].flat();
    const isRead = members.every(({ state }) => state.shape);
    const anatomy =
      model && isRead
        ? {
            model,
            projector: projector?.state.shape,
            draft: draft?.state.shape,
            adapters: adapters.flatMap(({ state }) => state.shape ?? []),
          }
        : undefined;
    const mismatch = anatomy && findMismatch(anatomy);
    if (mismatch) return { whole: false, notReady: { reason: "InvalidModel", message: mismatch } };

    const missing = members.flatMap(({ state }) => (state.whole ? [] : [state]));
    if (anatomy && missing.length === 0) {
      const parts = members.flatMap(({ state }) => (state.whole ? state.parts : []));
      const paths = {
        model: pathOf(this.model),
        projector: projector && pathOf(projector),
        draft: draft && pathOf(draft),
        adapters: adapters.map(pathOf),
      };
      return { whole: true, anatomy, paths, parts, stamp: parts.map(({ stamp }) => stamp).join() };
    }
    const worst =
      missing.find(({ notReady }) => !isUnderWay(notReady)) ??
      missing.find(({ notReady }) => notReady !== AWAITING_HOME);
    const downloads = missing.flatMap(({ download }) => download ?? []);
    const download = {
      receivedBytes: sum(downloads, ({ receivedBytes }) => receivedBytes),
      totalBytes: sum(downloads, ({ totalBytes }) => totalBytes),
    };
    return { whole: false, anatomy, notReady: worst?.notReady ?? AWAITING_HOME, download: downloads[0] && download };
  }
}

const describeFor =
  ({ engine }: Stores): Describe<Shape> =>
  async (name, headers) => {
    const shape = describeModel(name, headers);
    if (await engine.knowsFamily(shape.family)) return { ...shape, build: await engine.traits?.() };
    const cause = `has the architecture "${shape.family}", which the node's llama.cpp (${engine.version}) does not know`;
    throw new ModelProblem("InvalidModel", `${name} ${cause}. Use a newer build.`);
  };

/** Reads the headers of a model that has no placement. Nothing is downloaded. */
export function readOnce(sources: Sources, stores: Stores, signal: AbortSignal): Promise<BundleState> {
  return new Promise((resolve) => {
    const finish = (): void => {
      bundle.close();
      resolve(bundle.state);
    };
    const bundle = new Bundle(NO_NAMESPACE, sources, { housed: false, needsToken: false }, stores, () => {
      const { state } = bundle;
      if (state.whole || state.anatomy || !isUnderWay(state.notReady)) finish();
    });
    signal.addEventListener("abort", finish);
  });
}
