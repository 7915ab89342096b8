import { onlyFor, peerOf } from "../../rpc/channel.ts";
import type { HoldRequest, Share } from "../../rpc/generated/berth.ts";
import { Changes } from "../../runtime/time.ts";
import { Lending, NO_NEWS, type HoldCall, type LendingParts } from "./lending.ts";

/** The head may have heard of a home a moment before its workers. */
const SHARE_WAIT_MS = 2000;

/** Lends this node's devices to the heads of splits: to those that the operator names, and to no other agent. */
export class Lender {
  private shares: readonly Share[] = [];
  private readonly changes = new Changes();
  private readonly lendings = new Set<Lending>();

  constructor(private readonly parts: LendingParts) {}

  assign(shares: readonly Share[]): void {
    this.shares = shares;
    for (const lending of this.lendings) lending.reassign(this.find(lending.share));
    this.changes.notify();
  }

  portFor(ticket: string, caller: string): number | undefined {
    return [...this.lendings].find((lending) => lending.ticket === ticket && lending.share.head === caller)?.port;
  }

  serve(call: HoldCall): void {
    const caller = peerOf(call);
    if (caller?.role !== "agent") return void call.emit("error", onlyFor("agent"));
    let lending: Promise<Lending | undefined> | undefined;
    call.on("data", (request: HoldRequest) => {
      if (lending) void lending.then((opened) => opened?.receive(request));
      else lending = this.open(call, caller.node, request);
    });
    const end = async (): Promise<void> => {
      const opened = await lending;
      if (!opened) return void call.end();
      this.lendings.delete(opened);
      opened.end();
    };
    for (const event of ["end", "cancelled", "close"]) call.once(event, () => void end());
  }

  private find({ uid, home, head }: Pick<Share, "uid" | "home" | "head">): Share | undefined {
    return this.shares.find((share) => share.uid === uid && share.home === home && share.head === head);
  }

  private async open(call: HoldCall, head: string, request: HoldRequest): Promise<Lending | undefined> {
    await this.changes.until(() => this.find({ ...request, head }) !== undefined, SHARE_WAIT_MS);
    const share = this.find({ ...request, head });
    if (!share) {
      const failure = { reason: "model_moved", message: `It has been given no shard of that model for ${head}.` };
      call.write({ ...NO_NEWS, failure });
      call.end();
      return undefined;
    }
    const lending = new Lending(this.parts, call, share, request);
    this.lendings.add(lending);
    await lending.confirm().catch((error: unknown) => lending.end(error));
    return lending;
  }
}
