import { BerthError } from "../../api/errors.ts";
import { MODEL_PLACEMENTS, type ModelPlacement } from "../../api/model-placement.ts";
import { indexNames, resolveName, type NameIndex } from "../../api/names.ts";
import { keyOf } from "../../api/resource.ts";
import { formatList } from "../../api/units.ts";
import { CACHE_LAG_MS, type WatchCache } from "../../kube/watch-cache.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Rights, Verb } from "../auth/rights.ts";

/** Finds models by the names that callers use. */
export class Directory {
  private index?: NameIndex;

  constructor(
    private readonly placements: WatchCache<ModelPlacement>,
    private readonly rights: Rights,
    private readonly sharedNamespaces: readonly string[],
  ) {
    placements.onChange(() => (this.index = undefined));
  }

  private lookUp(caller: Caller, name: string): ModelPlacement | undefined {
    this.index ??= indexNames(this.placements.list());
    return resolveName(this.index, name, [caller.namespace, ...this.sharedNamespaces]);
  }

  async visible(caller: Caller, name: string): Promise<ModelPlacement | undefined> {
    const found = this.lookUp(caller, name);
    return (await this.rights.filter(caller, ["use", "get"], MODEL_PLACEMENTS, found ? [found] : []))[0];
  }

  /** The model, for a call that checks its own verb. One that the caller may not see does not exist for it. */
  async find(caller: Caller, name: string): Promise<ModelPlacement> {
    await this.placements.changes.until(() => this.lookUp(caller, name) !== undefined, CACHE_LAG_MS);
    const visible = await this.visible(caller, name);
    if (visible) return visible;
    const names = (await this.list(caller)).map((placement) => this.nameFor(caller, placement));
    const advice =
      names.length > 0 ? `There are: ${formatList(names, 20)}.` : "There are none yet. Apply a ModelPlacement.";
    throw new BerthError(
      "model_not_found",
      `There is no model "${name.slice(0, 300)}" that ${caller.user.username} may see. ${advice}`,
    );
  }

  /** The model, if the caller may send it requests. */
  async findUsable(caller: Caller, name: string): Promise<ModelPlacement> {
    const found = this.lookUp(caller, name);
    if (found && (await this.rights.allowsObject(caller, "use", MODEL_PLACEMENTS, found.metadata))) return found;
    const visible = await this.find(caller, name);
    await this.rights.require(caller, "use", MODEL_PLACEMENTS, visible.metadata);
    return visible;
  }

  list(caller: Caller, verbs: readonly Verb[] = ["use", "get"]): Promise<ModelPlacement[]> {
    return this.rights.filter(caller, verbs, MODEL_PLACEMENTS, this.placements.list());
  }

  requireFullView(caller: Caller): Promise<void> {
    return this.rights.require(caller, "list", MODEL_PLACEMENTS);
  }

  /** The shortest name that leads this caller to the model. */
  nameFor(caller: Caller, { metadata }: ModelPlacement): string {
    return this.lookUp(caller, metadata.name)?.metadata.uid === metadata.uid ? metadata.name : keyOf(metadata);
  }
}
