import { isDeepStrictEqual } from "node:util";
import { status, type ServerDuplexStream, type ServerWritableStream, type handleUnaryCall } from "@grpc/grpc-js";
import { messageOf } from "../api/errors.ts";
import { onlyFor, peerOf } from "../rpc/channel.ts";
import type {
  AgentServer,
  DesiredState,
  ExamineRequest,
  Report,
  TaskRequest,
  TaskUpdate,
} from "../rpc/generated/berth.ts";
import type { SwapQuery } from "../rpc/generated/history.ts";
import type { ResidencyQuery, WarmPlanQuery } from "../rpc/generated/memory.ts";
import { reportHostMemory, reportResidency, reportWarmPlan } from "./cache/reports.ts";
import type { Inventory } from "./devices/inventory.ts";
import { examine } from "./examination.ts";
import type { Guest } from "./guest.ts";
import type { ModelFolders } from "./models/folders.ts";
import type { Node } from "./node.ts";
import { buildLiveStatus, buildReport, type Circumstances } from "./report.ts";
import type { SavedState } from "./saved-state.ts";
import { describeProgress, runTask } from "./tasks.ts";

/** Swaps are reported this late, so that a burst is one write to etcd and none competes with the swap itself. */
const COALESCE_MS = 600;
const PROGRESS_MS = 500;

type SyncCall = ServerDuplexStream<DesiredState, Report>;

/** The agent's side of the gRPC protocol. */
export class ControlService {
  private leader?: { call: SyncCall; lastReport: string };
  private reportTimer?: NodeJS.Timeout;
  private readonly circumstances: Circumstances;

  constructor(
    private readonly node: Node,
    private readonly saved: SavedState,
    private readonly inventory: Inventory,
    private epoch: number,
  ) {
    const { warnings, fault } = inventory;
    this.circumstances = { warnings, fault, stopping: false, offer: undefined };
    node.changes.subscribe(() => this.reportIn(1));
    node.arbiter.changes.subscribe(() => this.reportTimer ?? this.reportIn(COALESCE_MS));
  }

  get hasLeader(): boolean {
    return this.leader !== undefined;
  }

  /** A folder that cannot be read shows among the warnings, and until it can, no offer is made. */
  async offer(folders: ModelFolders): Promise<void> {
    const { warnings } = this.inventory;
    const found = await folders.paths().then(
      (paths) => ({ offer: { paths }, warnings }),
      (error: unknown) => ({
        offer: undefined,
        warnings: [...warnings, `A model folder cannot be read: ${messageOf(error)}.`],
      }),
    );
    if (isDeepStrictEqual(this.circumstances, { ...this.circumstances, ...found })) return;
    Object.assign(this.circumstances, found);
    this.reportIn(0);
  }

  announceStop(): void {
    this.circumstances.stopping = true;
    this.reportIn(0);
  }

  handlers(guest: Guest | undefined): AgentServer {
    return {
      sponsor: (call) =>
        peerOf(call)?.role === "operator" ? guest?.attach(call) : void call.emit("error", onlyFor("operator")),
      sync: (call) => this.sync(call),
      runTask: (call) => this.runTask(call),
      getStatus: forGateway(() => Promise.resolve(buildLiveStatus(this.node))),
      examine: forGateway((request: ExamineRequest) => examine(this.node, request)),
      listSwaps: forGateway((query: SwapQuery) => Promise.resolve({ swaps: this.node.parts.swaps.list(query) })),
      getHostMemory: forGateway(() => Promise.resolve(reportHostMemory(this.node))),
      getResidency: forGateway((query: ResidencyQuery) => reportResidency(this.node, query)),
      getWarmPlan: forGateway((query: WarmPlanQuery) => Promise.resolve(reportWarmPlan(this.node, query))),
      hold: (call) => this.node.lender.serve(call),
      listFiles: forGateway(async () => ({ files: await this.node.parts.stores.folders.list() })),
    };
  }

  private sync(call: SyncCall): void {
    if (peerOf(call)?.role !== "operator") return void call.emit("error", onlyFor("operator"));
    call.on("data", (state: DesiredState) => {
      if (state.epoch < this.epoch) return void call.emit("error", this.staleEpoch(state.epoch));
      try {
        this.node.apply(state);
      } catch (error) {
        return void call.emit("error", { code: status.INVALID_ARGUMENT, details: messageOf(error) });
      }
      this.epoch = state.epoch;
      if (this.leader?.call !== call) {
        this.leader?.call.end();
        this.leader = { call, lastReport: "" };
      }
      this.saved
        .write(state)
        .catch((error: unknown) => this.node.parts.log.error({ err: error }, "the desired state was not saved"));
    });
    call.on("end", () => call.end());
    call.on("close", () => {
      if (this.leader?.call === call) this.leader = undefined;
    });
  }

  private reportIn(milliseconds: number): void {
    clearTimeout(this.reportTimer);
    this.reportTimer = setTimeout(() => {
      this.reportTimer = undefined;
      if (!this.leader) return;
      const report = buildReport(this.node, this.circumstances);
      const text = JSON.stringify(report);
      if (text !== this.leader.lastReport) this.leader.call.write(report);
      this.leader.lastReport = text;
    }, milliseconds);
  }

  private runTask(call: ServerWritableStream<TaskRequest, TaskUpdate>): void {
    if (peerOf(call)?.role !== "operator") return void call.emit("error", onlyFor("operator"));
    if (call.request.epoch < this.epoch) return void call.emit("error", this.staleEpoch(call.request.epoch));
    const cancelled = new AbortController();
    call.on("cancelled", () => cancelled.abort());
    const ticker = setInterval(
      () => call.write({ progress: describeProgress(this.node, call.request), result: undefined }),
      PROGRESS_MS,
    );
    void runTask(this.node, call.request, cancelled.signal)
      .finally(() => {
        clearInterval(ticker);
        this.reportIn(0);
      })
      .then(
        (result) => {
          call.write({ progress: "Done.", result });
          call.end();
        },
        (error: unknown) => call.emit("error", { code: status.ABORTED, details: messageOf(error) }),
      );
  }

  private staleEpoch(epoch: number): object {
    return {
      code: status.FAILED_PRECONDITION,
      details: `Epoch ${epoch} is older than ${this.epoch}: another operator leads.`,
    };
  }
}

const forGateway =
  <Request, T>(answer: (request: Request) => Promise<T>): handleUnaryCall<Request, T> =>
  (call, respond) => {
    if (peerOf(call)?.role !== "gateway") return respond(onlyFor("gateway"));
    answer(call.request).then(
      (response) => respond(null, response),
      (error: unknown) => respond({ code: status.INTERNAL, details: messageOf(error) }),
    );
  };
