import { isDeepStrictEqual } from "node:util";
import type { ClientDuplexStream } from "@grpc/grpc-js";
import type { PlanNode } from "../planner/fleet.ts";
import { detailsOf, dial } from "../rpc/channel.ts";
import {
  AgentClient,
  type DesiredState,
  type Endpoints,
  type ModelReport,
  type Report,
  type TaskRequest,
  type TaskResult,
  type TaskUpdate,
} from "../rpc/generated/berth.ts";
import type { Traffic } from "../rpc/generated/traffic.ts";
import type { Identity } from "../rpc/identity.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Logger } from "../runtime/log.ts";

/** Long enough for an agent to restart without its models being moved. */
const GRACE_MS = 8000;
/** For an agent that said that it was stopping: an upgrade must start a new pod, and may first pull its image. */
const RESTART_GRACE_MS = 60_000;
const RETURN_MS = 4000;
const REDIAL_MS = 250;
const FAREWELL_MS = 2000;

/** Is given the agent's traffic if nothing else has changed. */
export type LinkListener = (onlyTraffic?: Traffic) => void;

/** The operator's connection to one agent. It keeps the agent supplied with the latest desired state. */
export class AgentLink {
  state: PlanNode["link"] = "Awaited";
  /** The last report. It outlives a broken connection until the grace period ends. */
  report?: Report;
  /** It has only just come back, so what other agents say of their links to it may be out of date. */
  hasJustReturned = false;
  readonly peer: Identity;
  readonly endpoints: Endpoints;
  private readonly closing = new AbortController();
  readonly closed = this.closing.signal;
  private models = new Map<string, ModelReport>();
  private readonly client: AgentClient;
  private stream?: ClientDuplexStream<DesiredState, Report>;
  private desired?: { state: DesiredState; text: string };
  private lastError = "";
  private graceTimer?: NodeJS.Timeout;
  private redialTimer?: NodeJS.Timeout;

  constructor(
    { peer, endpoints, isRestarting }: { peer: Identity; endpoints: Endpoints; isRestarting: boolean },
    keyring: Keyring,
    private readonly log: Logger,
    private readonly onChange: LinkListener,
  ) {
    [this.peer, this.endpoints] = [peer, endpoints];
    this.client = dial(AgentClient, endpoints.control, peer, keyring);
    this.startGrace(isRestarting);
    this.connect();
  }

  modelReport(uid: string): ModelReport | undefined {
    return this.models.get(uid);
  }

  send(state: DesiredState): void {
    const text = JSON.stringify(state);
    if (text === this.desired?.text) return;
    this.desired = { state, text };
    this.stream?.write(state);
  }

  async runTask(
    request: TaskRequest,
    onProgress: (progress: string) => void,
    signal: AbortSignal,
  ): Promise<TaskResult> {
    const call = this.client.runTask(request);
    const cancel = (): void => call.cancel();
    signal.addEventListener("abort", cancel);
    try {
      let result: TaskResult | undefined;
      for await (const update of call as AsyncIterable<TaskUpdate>) {
        if (update.result) result = update.result;
        else onProgress(update.progress);
      }
      if (!result) throw new Error("The agent ended the task without a result.");
      return result;
    } finally {
      signal.removeEventListener("abort", cancel);
    }
  }

  /** With a last state, the agent is given a moment to take it. */
  close(lastState?: DesiredState): void {
    const { stream } = this;
    this.stream = undefined;
    clearTimeout(this.graceTimer);
    clearTimeout(this.redialTimer);
    this.closing.abort();
    if (lastState) stream?.end(lastState);
    setTimeout(
      () => {
        stream?.cancel();
        this.client.close();
      },
      lastState ? FAREWELL_MS : 0,
    );
  }

  private connect(): void {
    const stream = (this.stream = this.client.sync());
    let hasReported = false;
    stream.on("data", (report: Report) => {
      if (this.stream !== stream) return;
      if (!hasReported) this.noteReturn();
      hasReported = true;
      this.update(report.stopping ? "Awaited" : "Connected", report);
    });
    stream.on("error", (error) => {
      if (this.stream === stream && this.lastError !== detailsOf(error))
        this.log.warn({ cause: detailsOf(error) }, "the agent cannot be reached");
      this.lastError = detailsOf(error);
    });
    stream.on("status", () => {
      if (this.stream !== stream) return;
      this.stream = undefined;
      if (hasReported) this.startGrace(this.report?.stopping ?? false);
      this.redialTimer = setTimeout(() => this.connect(), REDIAL_MS);
    });
    if (this.desired) stream.write(this.desired.state);
  }

  private noteReturn(): void {
    clearTimeout(this.graceTimer);
    this.hasJustReturned = true;
    this.graceTimer = setTimeout(() => {
      this.hasJustReturned = false;
      this.onChange();
    }, RETURN_MS);
  }

  private startGrace(isRestarting: boolean): void {
    clearTimeout(this.graceTimer);
    [this.state, this.hasJustReturned] = ["Awaited", false];
    this.graceTimer = setTimeout(() => this.update("Lost", undefined), isRestarting ? RESTART_GRACE_MS : GRACE_MS);
  }

  private update(state: PlanNode["link"], report: Report | undefined): void {
    const isOnlyTraffic =
      state === this.state && isDeepStrictEqual(report, { ...this.report, traffic: report?.traffic });
    this.state = state;
    this.report = report;
    this.models = new Map(report?.models.map((model) => [model.uid, model]));
    this.onChange(isOnlyTraffic ? report?.traffic : undefined);
  }
}
