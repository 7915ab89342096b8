import type { ClientDuplexStream } from "@grpc/grpc-js";
import { BerthError, isErrorCode, messageOf } from "../../api/errors.ts";
import { detailsOf, dial } from "../../rpc/channel.ts";
import { AgentClient, type HoldRequest, type HoldUpdate, type Peer } from "../../rpc/generated/berth.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import { Changes } from "../../runtime/time.ts";
import { Entrance, identityOfPeer, openTunnel } from "./tunnel.ts";

export interface HoldEvents {
  onUpdate(update: HoldUpdate): void;
  /** Called once at most, and not after `release`. */
  onFailure(error: BerthError): void;
  /** The fault may be in the link, and not in the node. */
  onUnreachable(): void;
}

const CONFIRM_TIMEOUT_MS = 8000;
const RELEASE_TIMEOUT_MS = 2000;

/** The head's hold on the shards of one other node, which lasts as long as its stream. */
export class Hold {
  update?: HoldUpdate;
  readonly entrance: Entrance;
  private readonly changes = new Changes();
  private readonly client: AgentClient;
  private readonly stream: ClientDuplexStream<HoldRequest, HoldUpdate>;
  private failure?: BerthError;
  private isReleased = false;
  private isOver = false;

  constructor(
    readonly peer: Peer,
    keyring: Keyring,
    /** Names the shards in messages. */
    readonly label: string,
    private request: HoldRequest,
    private readonly events: HoldEvents,
  ) {
    this.entrance = new Entrance(
      () => openTunnel(peer, keyring, `/${this.update?.ticket ?? ""}`),
      (error) => this.lose(messageOf(error)),
    );
    this.client = dial(AgentClient, peer.control, identityOfPeer(peer), keyring);
    this.stream = this.client.hold();
    this.stream.on("data", (update: HoldUpdate) => this.receive(update));
    this.stream.on("error", (error) => this.lose(detailsOf(error)));
    this.stream.on("end", () => this.lose("it ended the call"));
    this.stream.on("status", () => {
      this.isOver = true;
      this.changes.notify();
    });
    this.stream.write(request);
  }

  /** Resolves once the node has said that its shards fit beside its pinned models. */
  async confirm(): Promise<void> {
    await this.await(() => this.update !== undefined, CONFIRM_TIMEOUT_MS);
  }

  /** Resolves once the node has made room, and the engine can reach its worker. */
  async acquire(): Promise<void> {
    this.tell({ acquire: true });
    await this.await(() => Boolean(this.update?.ticket), Infinity);
    await this.entrance.open();
  }

  tell(change: Partial<HoldRequest>): void {
    const isNews = Object.entries(change).some(([key, value]) => this.request[key as keyof HoldRequest] !== value);
    if (isNews && !this.isReleased && !this.isOver) this.stream.write((this.request = { ...this.request, ...change }));
  }

  /** Resolves once the node has its memory back, or has had time to say so. */
  async release(): Promise<void> {
    this.isReleased = true;
    this.changes.notify();
    this.entrance.close();
    this.stream.end();
    await this.changes.until(() => this.isOver, this.failure ? 0 : RELEASE_TIMEOUT_MS);
    this.stream.cancel();
    this.client.close();
  }

  private async await(holds: () => boolean, timeoutMs: number): Promise<void> {
    const isInTime = await this.changes.until(
      () => holds() || this.isReleased || this.failure !== undefined,
      timeoutMs,
    );
    if (!isInTime) this.lose("it does not answer");
    if (this.failure) throw this.failure;
    if (this.isReleased) throw new BerthError("model_moved", `${this.label} was given up.`);
  }

  private receive(update: HoldUpdate): void {
    if (update.failure) {
      const { reason, message } = update.failure;
      return this.fail(
        new BerthError(isErrorCode(reason) ? reason : "engine_failed", `${this.label} failed. ${message}`),
      );
    }
    this.update = update;
    if (!this.isReleased) this.events.onUpdate(update);
    this.changes.notify();
  }

  private lose(cause: string): void {
    if (!this.failure && !this.isReleased) this.events.onUnreachable();
    this.fail(new BerthError("node_unreachable", `${this.label} is lost: its agent cannot be reached (${cause}).`));
  }

  private fail(error: BerthError): void {
    if (this.failure ?? this.isReleased) return;
    this.failure = error;
    this.events.onFailure(error);
    this.changes.notify();
  }
}
