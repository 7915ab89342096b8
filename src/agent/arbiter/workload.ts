import { BerthError, toBerthError } from "../../api/errors.ts";
import { formatDuration } from "../../api/units.ts";
import { NO_CLAIM, type Claim } from "../../planner/claims.ts";
import { backoff } from "../../runtime/time.ts";
import type { Policy, RequestView, RunPhase, StopCause, Terms, WorkloadView } from "./snapshot.ts";
import { traceSwap, type Approach, type Departure, type Load, type LoadCause } from "./timeline.ts";

/** Says what a start is doing. Each call shows that it is moving, and so renews its deadline. */
export type Progress = (text: string) => void;

/** One run of an engine, from its start until its memory is back. */
export interface Run {
  /** Starts the engine and holds it before it takes any weights. False if it could not be held there. */
  prime?(): Promise<boolean>;
  /** Interrupts its priming, or lets that go on. */
  pause?(isPaused: boolean): void;
  /** Takes the shards of the nodes that come before this one. */
  gather?(onProgress: Progress): Promise<void>;
  /** Starts or resumes the engine. Resolves when it can answer. */
  load(onProgress: Progress): Promise<void>;
  /** Gives a loaded engine the conversations of its last run. It never fails, and has a deadline of its own. */
  restore?(): Promise<void>;
  /** Is told how it came to be loaded. */
  loaded?(load: Load): void;
  /** Keeps an idle engine's conversations for its next run. It never fails, and has a deadline of its own. */
  save?(): Promise<void>;
  /** Resolves with an account of the engine's end, whatever the cause. */
  readonly ended: Promise<string | BerthError>;
  /** Whether its load is still waiting for other nodes. */
  readonly awaitsOthers?: boolean;
  /** Resolves if another node wants its shards back. */
  readonly revoked?: Promise<void>;
  /** Is told of its requests after each decision. */
  note?(state: { isBusy: boolean; isDraining: boolean }): void;
  /** Ends the engine. Resolves only when its memory has been seen to come back. */
  stop(): Promise<void>;
}

export interface Definition<R extends Run> {
  id: string;
  terms: Terms;
  /** A running engine is replaced when this changes. */
  revision: string;
  createRun(): R;
}

export interface Ticket<R> extends RequestView {
  cause: LoadCause;
  /** Counts its tokens more tightly. Called once at most, and only if another request is held up. */
  recount?(run: R): Promise<number>;
  admit(run: R): void;
  /** Refuses it if it is waiting, and cuts its answer if it has begun. */
  fail(error: BerthError): void;
}

export interface Observer {
  loaded(name: string, load: Load): void;
  stopped(name: string, stop: { milliseconds: number; cause: StopCause; wasResident: boolean }): void;
  failed(name: string, error: BerthError): void;
}

interface Current<R> {
  run: R;
  revision: string;
  phase: Exclude<RunPhase, "unloaded">;
  held: Claim;
  loadedAt: number;
  served: boolean;
  isPaused?: boolean;
  progress?: string;
  /** Absent until it has loaded. */
  departure?: Departure;
  /** The causes of the unloads that are waiting for it. */
  unloads: StopCause[];
  /** The deadline of a load or of a drain. */
  deadline?: NodeJS.Timeout;
}

/** After this many engines that could not be held, a model is not primed again until it has next loaded. */
const MAX_PRIMING_MISSES = 3;
/** An engine that runs out of memory even with a corrected figure will do so again, and each try evicts others. */
const OUT_OF_MEMORY_PAUSE_MS = 30 * 60_000;

/** One home of one model, and the only owner of its engine's state. */
export class Workload<R extends Run> implements WorkloadView {
  readonly active: Ticket<R>[] = [];
  readonly waiting: Ticket<R>[] = [];
  removed = false;
  draining = false;
  committed = false;
  lastUsedAt = -Infinity;
  definedAt = performance.now();
  retryAt = -Infinity;
  /** Why its last start failed. */
  failure?: BerthError;
  /** Replaces the idle timeout until it is next unloaded. */
  private keepAliveMs?: number;
  private current?: Current<R>;
  private approach?: Approach;
  private failures = 0;
  private primingMisses = 0;
  /** Released on purpose, so it holds nothing until it is asked for again. */
  private resting = false;

  constructor(
    private definition: Definition<R>,
    private readonly policy: Policy,
    private readonly observer: Observer,
    private readonly onChange: () => void,
  ) {}

  get id(): string {
    return this.definition.id;
  }

  get terms(): Terms {
    const { terms } = this.definition;
    const mayPrime = this.primingMisses < MAX_PRIMING_MISSES && this.policy.maxPrimed > 0;
    // Every decision reads these many times for each model, so the usual case makes no copy.
    if (!this.removed && this.keepAliveMs === undefined && (mayPrime || !terms.primedClaim)) return terms;
    return {
      ...terms,
      pinned: terms.pinned && !this.removed,
      idleTimeoutMs: this.keepAliveMs ?? terms.idleTimeoutMs,
      primedClaim: mayPrime ? terms.primedClaim : undefined,
    };
  }

  get run(): R | undefined {
    return this.current?.run;
  }

  get phase(): RunPhase {
    return this.current?.phase ?? "unloaded";
  }

  get held(): Claim {
    return this.current?.held ?? NO_CLAIM;
  }

  get loadedAt(): number {
    return this.current?.loadedAt ?? Infinity;
  }

  get served(): boolean {
    return this.current?.served ?? false;
  }

  get awaitsOthers(): boolean {
    return this.run?.awaitsOthers ?? false;
  }

  get progress(): string | undefined {
    return this.current?.progress;
  }

  get departure(): Departure | undefined {
    return this.current?.departure;
  }

  get expected(): boolean {
    return !this.resting && !this.removed && !this.failure && !this.definition.terms.pinned;
  }

  get retiring(): StopCause | undefined {
    const { current, definition } = this;
    if (!current) return undefined;
    if (this.removed || current.revision !== definition.revision) return "edit";
    if ((this.phase === "primed" || this.phase === "priming") && !definition.terms.primedClaim) return "edit";
    // The requests that caused a load are served before an unload takes effect.
    return current.served || this.waiting.length === 0 ? current.unloads[0] : undefined;
  }

  redefine(definition: Definition<R>): void {
    const isNew = definition.revision !== this.definition.revision;
    if (isNew || definition.terms.pinned !== this.definition.terms.pinned) this.definedAt = performance.now();
    if (isNew) {
      [this.failure, this.failures, this.retryAt, this.primingMisses] = [undefined, 0, -Infinity, 0];
    }
    this.definition = definition;
    this.removed = false;
    const { current } = this;
    // A claim grows when the engine is seen to hold more than was estimated.
    if (current?.revision === definition.revision && ["loading", "resident"].includes(current.phase)) {
      current.held = definition.terms.claim;
    }
  }

  /** Notes whether evictions have begun on its behalf, and of whom. */
  commit(victims: readonly Departure[] | undefined): void {
    this.committed = victims !== undefined;
    if (victims) this.approach ??= { committedAt: performance.now(), victims: new Set() };
    else if (this.waiting.length === 0 && !this.definition.terms.pinned) this.approach = undefined;
    for (const victim of victims ?? []) this.approach?.victims.add(victim);
  }

  prime(): void {
    const current = this.begin("priming", this.terms.primedClaim ?? NO_CLAIM);
    (current.run.prime?.() ?? Promise.resolve(false)).then(
      (isHeld) => {
        if (current.phase !== "priming") return;
        clearTimeout(current.deadline);
        // With a request waiting, there is no time for another try.
        this.primingMisses = isHeld ? 0 : this.waiting.length > 0 ? MAX_PRIMING_MISSES : this.primingMisses + 1;
        if (isHeld) current.phase = "primed";
        else this.stop("swap");
        this.onChange();
      },
      (error: unknown) => this.failStart(current, error),
    );
  }

  pause(isPaused: boolean): void {
    const { current } = this;
    if (current?.phase !== "priming" || isPaused === Boolean(current.isPaused)) return;
    current.isPaused = isPaused;
    current.deadline?.refresh();
    current.run.pause?.(isPaused);
  }

  gather(): void {
    const current = this.begin("gathering", NO_CLAIM);
    Promise.resolve(current.run.gather?.(this.progressOf(current))).then(
      () => {
        if (current.phase !== "gathering") return;
        clearTimeout(current.deadline);
        current.phase = "gathered";
        this.onChange();
      },
      (error: unknown) => this.failStart(current, error),
    );
  }

  load(): void {
    const [startedAt, primed] = [performance.now(), this.phase === "priming" || this.phase === "primed"];
    const current = this.begin("loading", this.terms.claim);
    const [{ approach }, [first]] = [this, this.waiting];
    const wantedAt = first?.enqueuedAt ?? approach?.committedAt ?? startedAt;
    [this.resting, this.approach] = [false, undefined];
    const start = async (): Promise<number> => {
      await current.run.load(this.progressOf(current));
      const readyAt = performance.now();
      if (current.phase === "loading") await current.run.restore?.();
      return readyAt;
    };
    start().then(
      (readyAt) => {
        if (current.phase !== "loading") return;
        clearTimeout(current.deadline);
        current.phase = "resident";
        current.loadedAt = this.lastUsedAt = performance.now();
        this.failure = undefined;
        this.primingMisses = 0;
        this.onChange();
        current.departure = { name: this.terms.name };
        const trace = traceSwap(approach, { wantedAt, startedAt, readyAt, restoredAt: current.loadedAt });
        const load = { ...trace, cause: first?.cause ?? "Pinned", primed };
        current.run.loaded?.(load);
        this.observer.loaded(this.terms.name, load);
      },
      (error: unknown) => this.failStart(current, error),
    );
  }

  admit(count: number): void {
    const { current } = this;
    if (!current) return;
    current.served = true;
    for (const ticket of this.waiting.splice(0, count)) {
      this.active.push(ticket);
      ticket.admit(current.run);
    }
  }

  refuse(error: BerthError, count = this.waiting.length): void {
    for (const ticket of this.waiting.splice(0, count)) ticket.fail(error);
  }

  /** Forgets a request that has ended, whether or not it was admitted. */
  leave(ticket: Ticket<R>): void {
    if (this.active.includes(ticket)) this.lastUsedAt = performance.now();
    for (const list of [this.active, this.waiting]) if (list.includes(ticket)) list.splice(list.indexOf(ticket), 1);
    this.onChange();
  }

  /** Starts or ends a drain. `purpose` is what it makes way for. */
  drainFor(purpose: string | undefined): void {
    const { current } = this;
    if (current?.phase !== "resident" || this.draining === (purpose !== undefined)) return;
    this.draining = purpose !== undefined;
    clearTimeout(current.deadline);
    if (purpose === undefined) return;
    const limit = `${formatDuration(this.policy.drainTimeoutMs)} (--drain-timeout)`;
    const message = `The answer was cut: ${this.terms.name} had to make way for ${purpose}, and did not finish within ${limit}.`;
    current.deadline = setTimeout(
      () => this.cut("swap", new BerthError("answer_cut", message)),
      this.policy.drainTimeoutMs,
    );
  }

  /** Asks for the engine to end once its answers have. Returns the function that takes the request back. */
  requestUnload(cause: StopCause): () => void {
    const unloads = this.current?.unloads ?? [];
    if (cause === "unload") this.resting = true;
    unloads.push(cause);
    return () => void unloads.splice(unloads.indexOf(cause), 1);
  }

  /** Restarts the idle timer, with a new length if one is given. */
  touch(keepAliveMs?: number): void {
    this.lastUsedAt = performance.now();
    this.keepAliveMs = keepAliveMs ?? this.keepAliveMs;
    this.onChange();
  }

  /** Ends the engine under any answers in progress. */
  cut(cause: StopCause, error: BerthError): void {
    for (const ticket of this.active.splice(0)) ticket.fail(error);
    this.stop(cause, false);
    this.onChange();
  }

  stop(cause: StopCause, maySave = true): void {
    const { current } = this;
    if (!current || current.phase === "stopping") return;
    const [startedAt, wasResident] = [performance.now(), current.phase === "resident"];
    clearTimeout(current.deadline);
    current.phase = "stopping";
    this.draining = false;
    this.keepAliveMs = undefined;
    if (cause === "idle") this.resting = true;
    const { run, departure = { name: "" } } = current;
    const end = async (): Promise<void> => {
      departure.stoppingAt = startedAt;
      if (wasResident && maySave && current.revision === this.definition.revision) await run.save?.();
      departure.savedAt = performance.now();
      await run.stop();
    };
    void end().then(() => {
      this.current = undefined;
      this.onChange();
      this.observer.stopped(this.terms.name, { milliseconds: performance.now() - startedAt, cause, wasResident });
    });
  }

  private progressOf(current: Current<R>): Progress {
    const { phase } = current;
    return (text) => {
      if (current.phase !== phase) return;
      current.progress = text;
      current.deadline?.refresh();
      this.onChange();
    };
  }

  private begin(phase: "priming" | "gathering" | "loading", held: Claim): Current<R> {
    const current = (this.current ??= this.createCurrent());
    Object.assign(current, { phase, held, progress: undefined, isPaused: false });
    clearTimeout(current.deadline);
    const message = `${this.terms.name} was not ready within ${formatDuration(this.policy.loadTimeoutMs)}. Raise --load-timeout if its disk is slow.`;
    current.deadline = setTimeout(
      () => (current.isPaused ? undefined : this.failStart(current, new BerthError("load_timeout", message))),
      this.policy.loadTimeoutMs,
    );
    return current;
  }

  private createCurrent(): Current<R> {
    const { revision } = this.definition;
    const run = this.definition.createRun();
    const current: Current<R> = {
      run,
      revision,
      phase: "loading",
      held: NO_CLAIM,
      loadedAt: Infinity,
      served: false,
      unloads: [],
    };
    void run.ended.then((account) => this.onEnded(current, toBerthError(account, "engine_failed")));
    void run.revoked?.then(() => {
      current.unloads.push("swap");
      this.onChange();
    });
    return current;
  }

  private onEnded(current: Current<R>, error: BerthError): void {
    if (current.phase === "primed") {
      this.primingMisses += 1;
      this.cut("failure", error);
    } else if (current.phase === "resident") {
      // Only an engine that keeps dying young is slowed down.
      if (performance.now() - current.loadedAt > 60_000) this.failures = 0;
      this.retryAt = performance.now() + backoff(++this.failures, 100, 30_000);
      this.observer.failed(this.terms.name, error);
      this.cut("failure", error);
    } else {
      this.failStart(current, error);
    }
  }

  private failStart(current: Current<R>, cause: unknown): void {
    if (["primed", "resident", "stopping"].includes(current.phase)) return;
    const error = toBerthError(cause, "engine_failed");
    // What passes by itself, such as another node's absence, is not held against a model that nobody is waiting for.
    this.failure = error.retry && !this.terms.pinned ? undefined : error;
    const pauseMs = error.retry ? backoff(++this.failures, 100, 2000) : backoff(++this.failures, 2000, 60_000);
    this.retryAt = performance.now() + (error.code === "out_of_memory" ? OUT_OF_MEMORY_PAUSE_MS : pauseMs);
    this.observer.failed(this.terms.name, error);
    this.refuse(error);
    this.cut("failure", error);
  }
}
