import { rename } from "node:fs/promises";
import { join } from "node:path";
import type { ServerDuplexStream } from "@grpc/grpc-js";
import { z } from "zod";
import type { Application, Verdict } from "../rpc/generated/berth.ts";
import { createSecret, decodeInvitation, invitationSchema } from "../rpc/invitation.ts";
import { certificateIn, type Issue } from "../rpc/renewal.ts";
import { StoredFile } from "../runtime/stored.ts";
import { Changes } from "../runtime/time.ts";

export type SponsorCall = ServerDuplexStream<Verdict, Application>;

/** `token` is the guest's own. The invitation's one use is to make the operator remember it. */
const membershipSchema = z.object({ invitation: invitationSchema, token: z.string() });
type Membership = z.infer<typeof membershipSchema>;

const VERDICT_TIMEOUT_MS = 15_000;

/** An agent outside the cluster. It never dials in: the operator calls it, and waits for it to ask for certificates. */
export class Guest {
  private readonly changes = new Changes();
  private sponsor?: SponsorCall;
  private verdict?: Verdict;

  private constructor(
    private readonly files: Record<"accepted" | "pending", StoredFile<Membership>>,
    readonly membership: Membership,
  ) {}

  /** With a new invitation, or as it joined before. Undefined if there is neither. */
  static async open(stateDir: string, invitationText: string | undefined): Promise<Guest | undefined> {
    const file = (name: string): StoredFile<Membership> => new StoredFile(join(stateDir, name), 1, membershipSchema);
    // Apart, so that an invitation that is refused does not cost the membership that it had.
    const files = { accepted: file("membership.json"), pending: file("membership-pending.json") };
    const saved = [await files.accepted.readIfWhole(), await files.pending.readIfWhole()];
    const invitation = invitationText === undefined ? undefined : decodeInvitation(invitationText);
    const membership =
      saved.find((found) => found && (invitation ?? found.invitation).secret === found.invitation.secret) ??
      (invitation && { invitation, token: createSecret() });
    return membership && new Guest(files, membership);
  }

  /** The caller is known to be the operator. */
  attach(call: SponsorCall): void {
    this.sponsor?.end();
    this.sponsor = call;
    call.on("data", (verdict: Verdict) => {
      if (this.sponsor === call) this.verdict = verdict;
      this.changes.notify();
    });
    call.on("cancelled", () => {
      if (this.sponsor === call) this.sponsor = undefined;
      this.changes.notify();
    });
    this.changes.notify();
  }

  readonly issue: Issue = async (publicKey) => {
    // Before the invitation is spent, so that a lost answer can be asked for again.
    await this.files.pending.write(this.membership);
    const cert = certificateIn(await this.apply(publicKey));
    await rename(this.files.pending.path, this.files.accepted.path);
    return { ca: this.membership.invitation.ca, cert };
  };

  private async apply(publicKey: Buffer): Promise<Verdict> {
    const { invitation, token } = this.membership;
    await this.changes.until(() => this.sponsor !== undefined, VERDICT_TIMEOUT_MS);
    const { sponsor } = this;
    if (!sponsor) throw new Error(`The operator has not called. Its pod must be able to reach ${invitation.address}.`);
    sponsor.write({ token, invitation: invitation.secret, publicKey });
    await this.changes.until(() => this.verdict !== undefined || this.sponsor !== sponsor, VERDICT_TIMEOUT_MS);
    const { verdict } = this;
    this.verdict = undefined;
    if (verdict) return verdict;
    // A late answer would be taken for the next key's.
    sponsor.end();
    if (this.sponsor === sponsor) this.sponsor = undefined;
    throw new Error("The operator did not answer. Its log says why.");
  }
}
