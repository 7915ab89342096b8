import { hash } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { z } from "zod";
import { BerthError } from "../../api/errors.ts";
import type { Kind } from "../../api/resource.ts";
import type { KubeClient } from "../../kube/client.ts";
import { DecisionCache } from "./decision-cache.ts";

interface UserInfo {
  username: string;
  uid?: string;
  groups?: string[];
  extra?: Record<string, string[]>;
}

/** Who is asking. Every service call takes one. */
export interface Caller {
  /** The same for all requests with the same token. */
  id: string;
  user: UserInfo;
  /** Where its bare model names are looked up first, and where it creates placements. */
  namespace: string;
  expiresAt: number;
}

const TOKEN_REVIEWS: Kind<{ status: { authenticated?: boolean; user?: UserInfo } }> = {
  apiVersion: "authentication.k8s.io/v1",
  kind: "TokenReview",
  plural: "tokenreviews",
};

/** Turns a Kubernetes token into a caller. */
export class Authenticator {
  private readonly cache = new DecisionCache<Caller | undefined>();

  constructor(private readonly kube: KubeClient) {}

  async authenticate(headers: IncomingHttpHeaders): Promise<Caller> {
    const token = /^Bearer +(\S+)/i.exec(headers.authorization ?? "")?.[1] ?? headers["x-api-key"];
    if (typeof token !== "string" || token === "") {
      throw new BerthError("unauthenticated", "Send a token as `Authorization: Bearer TOKEN` or `x-api-key: TOKEN`.");
    }
    const id = hash("sha256", token);
    const caller = await this.cache.get(id, () => this.review(id, token));
    if (caller && caller.expiresAt > Date.now()) return caller;
    throw new BerthError(
      "unauthenticated",
      "The token is not valid, or has expired. `berth up` keeps one in connection.json.",
    );
  }

  private async review(id: string, token: string): Promise<Caller | undefined> {
    const { authenticated, user } = (await this.kube.create(TOKEN_REVIEWS, { spec: { token } })).status;
    if (!authenticated || !user) return undefined;
    const namespace = /^system:serviceaccount:([^:]+):/.exec(user.username)?.[1] ?? "default";
    return { id, user, namespace, expiresAt: expiryOf(token) };
  }
}

/** The API server has checked the signature. A token that is not a JWT does not expire. */
function expiryOf(token: string): number {
  try {
    const claims: unknown = JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
    return z.object({ exp: z.number() }).parse(claims).exp * 1000;
  } catch {
    return Infinity;
  }
}
