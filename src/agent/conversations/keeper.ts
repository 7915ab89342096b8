import { hash } from "node:crypto";
import { MiB, sum } from "../../api/units.ts";
import type { Anatomy } from "../../gguf/extras.ts";
import { slotBytes, type RunSettings } from "../../gguf/sizing.ts";
import { latestFirst, latestWithin } from "../../planner/recency.ts";
import type { Logger } from "../../runtime/log.ts";
import { untilAborted } from "../../runtime/time.ts";
import type { Engine, EngineProcess } from "../engines/engine.ts";
import { PROBE_TOKENS, type Slots, type SlotUse } from "../engines/slots.ts";
import {
  afterMiss,
  isUseful,
  LEAST_TOKENS,
  reusedOf,
  UNTRIED,
  wasContinued,
  type Conversation,
  type Merit,
} from "./choice.ts";
import type { ConversationStore } from "./store.ts";

export type Owner = Pick<Conversation, "uid" | "home" | "revision">;

export interface Capacity {
  slots: number;
  /** The tokens that the slots share. */
  context: number;
  /** An estimate of a slot's file. */
  bytesFor(tokens: number): number;
}

/** The engine's log trails its answers by a moment. One that stays busy for longer is still reading a cancelled prompt. */
const IDLE_WAIT_MS = 250;
const LEAST_BYTES_PER_MS = (50 * MiB) / 1000;

/** A hung engine or disk holds up a swap for no longer than this. */
async function inTimeFor(bytes: number, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), Math.min(2000 + bytes / LEAST_BYTES_PER_MS, 30_000));
  await Promise.race([work(late.signal), untilAborted(late.signal)]);
  clearTimeout(timer);
}

/** Undefined for a model whose conversations cannot be kept. */
export function keeperFor(
  owner: Owner,
  { model, draft }: Anatomy,
  settings: RunSettings,
  { conversations, engine, log }: { conversations: ConversationStore; engine: Engine; log: Logger },
): Keeper | undefined {
  // Older builds leave the draft's cache out of the file, and after a restore reject every token that it proposes.
  const isAble = model.kind === "Chat" && engine.flags.has("--slot-save-path") && (!draft || model.build?.isLean);
  if (!isAble || !conversations.isOn) return undefined;
  const revision = hash("sha256", `${owner.revision} ${engine.version}`);
  const bytesFor = (tokens: number): number =>
    sum([model, draft ?? []].flat(), (shape) => slotBytes(shape, settings, tokens));
  return new Keeper(conversations, { ...owner, revision }, { ...settings, bytesFor }, log.child({ uid: owner.uid }));
}

/** Carries one home's conversations into a run of its engine, and out of it. A failure here costs only time. */
export class Keeper {
  /** By slot. */
  private readonly restored = new Map<number, Conversation>();
  private chosen: { conversation: Conversation; isWhole: Promise<boolean> }[] = [];

  constructor(
    private readonly store: ConversationStore,
    private readonly owner: Owner,
    private readonly capacity: Capacity,
    private readonly log: Logger,
  ) {}

  get restoredTokens(): number {
    return sum([...this.restored.values()], ({ tokens }) => tokens);
  }

  reusedTokens({ used }: Slots): number {
    return sum([...this.restored], ([slot, conversation]) => reusedOf(conversation, used.get(slot)));
  }

  prepareDir(): string | undefined {
    return this.store.prepareDir();
  }

  /** Checks the files while the engine loads. */
  prepare(): void {
    const { store, capacity } = this;
    store.tidy();
    store.drop(this.ofHome().filter(({ revision }) => revision !== this.owner.revision));
    this.chosen = latestWithin(this.ofHome(), ({ tokens }) => tokens, capacity.context)
      .slice(0, capacity.slots)
      .map((conversation) => ({ conversation, isWhole: store.prove(conversation) }));
  }

  /** The latest goes into the first slot, since older builds give a new request the last one, empty or not. */
  async restore(engine: EngineProcess, isStopped: () => boolean): Promise<void> {
    const restoreEach = async (signal: AbortSignal): Promise<void> => {
      for (const { conversation, isWhole } of this.chosen) {
        if (!(await isWhole) || signal.aborted) continue;
        try {
          await engine.restoreSlot(this.restored.size, conversation.file, signal);
          this.restored.set(this.restored.size, conversation);
        } catch (error) {
          if (isStopped()) return;
          this.log.warn({ err: error }, "a conversation was not restored");
          // The file may be what the engine died of, so it is not tried again.
          this.store.drop([conversation]);
        }
      }
    };
    if (this.chosen.length > 0)
      await inTimeFor(
        sum(this.chosen, ({ conversation }) => conversation.bytes),
        restoreEach,
      );
  }

  async save(engine: EngineProcess): Promise<void> {
    const [{ slots }, { store, capacity }] = [engine, this];
    if (!store.wants(this.owner.uid) || !(await slots.changes.until(() => slots.isIdle, IDLE_WAIT_MS))) return;
    if (![...slots.used.values()].some(({ tokens }) => tokens > PROBE_TOKENS)) return;
    this.judge(slots);
    const long = [...slots.used]
      .filter(([, { tokens }]) => tokens >= LEAST_TOKENS)
      .map(([slot, use]) => ({ ...use, slot, bytes: capacity.bytesFor(use.tokens) }));
    if (long.length === 0) return;
    if (this.merit.pausedRuns > 0) {
      this.merit = { ...this.merit, pausedRuns: this.merit.pausedRuns - 1 };
      return;
    }
    const saveEach = async (signal: AbortSignal): Promise<void> => {
      try {
        for (const use of await store.makeRoom(long)) await this.saveSlot(engine, use, signal);
      } catch (error) {
        this.log.warn({ err: error }, "a conversation was not saved");
        this.noteMiss();
      }
      store.drop(this.ofHome().sort(latestFirst).slice(capacity.slots));
      store.tidy();
    };
    await inTimeFor(
      sum(long, ({ bytes }) => bytes),
      saveEach,
    );
  }

  private async saveSlot(engine: EngineProcess, use: SlotUse & { slot: number }, signal: AbortSignal): Promise<void> {
    const { store } = this;
    const [file, earlier] = [store.newFile(), this.restored.get(use.slot)];
    try {
      const tokens = await engine.saveSlot(use.slot, file, signal);
      // The engine empties an idle slot when another needs its cells.
      if (tokens < LEAST_TOKENS) {
        store.discard(file);
        return;
      }
      await store.add({ ...this.owner, file, tokens, usedAt: use.usedAt });
    } catch (error) {
      void engine.ended.then(() => store.discard(file));
      throw error;
    }
    if (earlier && wasContinued(earlier, use)) store.drop([earlier]);
  }

  private judge({ used }: Slots): void {
    if (this.restored.size === 0) return;
    if ([...this.restored].some(([slot, conversation]) => isUseful(conversation, used.get(slot)))) this.merit = UNTRIED;
    else this.noteMiss();
  }

  private noteMiss(): void {
    const { pausedRuns } = (this.merit = afterMiss(this.merit));
    if (pausedRuns === 0) return;
    this.log.info({ pausedRuns }, "its conversations are not reused, and are not saved for a while");
    this.store.drop(this.ofHome());
  }

  private get merit(): Merit {
    return this.store.meritsOf(this.owner.uid).get(this.owner.revision) ?? UNTRIED;
  }

  private set merit(merit: Merit) {
    this.store.meritsOf(this.owner.uid).set(this.owner.revision, merit);
  }

  private ofHome(): Conversation[] {
    return this.store.list().filter(({ uid, home }) => uid === this.owner.uid && home === this.owner.home);
  }
}
