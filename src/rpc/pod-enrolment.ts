import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { callUnary, dialAnonymously } from "./channel.ts";
import { AuthorityClient } from "./generated/berth.ts";
import { CREDENTIAL_FILES } from "./identity.ts";
import { certificateIn, type Issue } from "./renewal.ts";

/** How a pod gets its certificate. */
export interface PodEnrolment {
  /** host:port of the operator's enrolment service. */
  authority: string;
  /** A projected volume, with the authority's `ca.crt` and the pod's `token`. */
  tokenDir: string;
}

/** The API server itself takes no token for this audience, and the operator takes no other. */
export const ENROLMENT_AUDIENCE = "berth-enrolment";

export const readAuthority = ({ tokenDir }: PodEnrolment): Promise<string> =>
  readFile(join(tokenDir, CREDENTIAL_FILES.ca), "utf8");

export const issueToPod =
  (enrolment: PodEnrolment): Issue =>
  async (publicKey) => {
    // Read each time, since the kubelet replaces both.
    const [ca, token] = await Promise.all([
      readAuthority(enrolment),
      readFile(join(enrolment.tokenDir, "token"), "utf8"),
    ]);
    const client = dialAnonymously(AuthorityClient, enrolment.authority, { role: "operator" }, ca);
    const verdict = await callUnary(client.enrol.bind(client), { token: token.trim(), publicKey }, 5000).finally(() =>
      client.close(),
    );
    return { ca, cert: certificateIn(verdict) };
  };
