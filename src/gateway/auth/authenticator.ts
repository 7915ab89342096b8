import { hash } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { z } from "zod";
import { KEY_PREFIX, userOfKey, type ApiKey } from "../../api/api-key.ts";
import { BerthError } from "../../api/errors.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { UserInfo } from "../../kube/kinds.ts";
import { reviewToken } from "../../kube/token-review.ts";
import { CACHE_LAG_MS, type WatchCache } from "../../kube/watch-cache.ts";
import { DecisionCache } from "./decision-cache.ts";

/** Who is asking. Every service call takes one. */
export interface Caller {
  /** The same for all requests with the same token. */
  id: string;
  user: UserInfo;
  /** Where its bare model names are looked up first, and where it creates placements. */
  namespace: string;
  expiresAt: number;
}

/** A token for this audience opens the gateway and not the API server, so it is the safer one to send. */
const AUDIENCE = "berth";
/** Anyone can send a made-up token, and each costs the API server a review. */
const MAX_REVIEWS_AT_ONCE = 128;

/** Turns a Kubernetes token or an API key into a caller. */
export class Authenticator {
  private readonly reviews = new DecisionCache<Caller | undefined>(MAX_REVIEWS_AT_ONCE);
  private keysByHash?: Map<string, ApiKey>;

  constructor(
    private readonly kube: KubeClient,
    private readonly keys: WatchCache<ApiKey>,
  ) {
    keys.onChange(() => (this.keysByHash = undefined));
  }

  async authenticate(headers: IncomingHttpHeaders): Promise<Caller> {
    const token = /^Bearer +(\S+)/i.exec(headers.authorization ?? "")?.[1] ?? headers["x-api-key"];
    if (typeof token !== "string" || token === "") {
      throw new BerthError("unauthenticated", "Send a token as `Authorization: Bearer TOKEN` or `x-api-key: TOKEN`.");
    }
    const id = hash("sha256", token);
    const caller = token.startsWith(KEY_PREFIX)
      ? await this.ownerOfKey(id)
      : await this.reviews.get(id, () => this.review(id, token));
    if (caller && caller.expiresAt > Date.now()) return caller;
    throw new BerthError(
      "unauthenticated",
      "The token is not valid, has expired or was revoked. `berth keys create` makes one, and `berth up` keeps one in connection.json.",
    );
  }

  private async ownerOfKey(id: string): Promise<Caller | undefined> {
    const find = (): ApiKey | undefined =>
      (this.keysByHash ??= new Map(this.keys.list().map((key) => [key.spec.sha256, key]))).get(id);
    await this.keys.changes.until(() => find() !== undefined, CACHE_LAG_MS);
    const key = find();
    if (!key) return undefined;
    const { namespace, expiresAt } = key.spec;
    const user = { username: userOfKey(key) };
    return { id, user, namespace, expiresAt: expiresAt ? Date.parse(expiresAt) : Infinity };
  }

  private async review(id: string, token: string): Promise<Caller | undefined> {
    const { exp = Infinity, aud } = claimsOf(token);
    const user = await reviewToken(this.kube, token, [aud].flat().includes(AUDIENCE) ? AUDIENCE : undefined);
    if (!user) return undefined;
    const namespace = /^system:serviceaccount:([^:]+):/.exec(user.username)?.[1] ?? "default";
    return { id, user, namespace, expiresAt: exp * 1000 };
  }
}

/** They count only once the API server has checked the signature. A token that is not a JWT has none. */
function claimsOf(token: string): { exp?: number; aud?: unknown } {
  try {
    const claims: unknown = JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
    return z.object({ exp: z.number().optional(), aud: z.unknown().optional() }).parse(claims);
  } catch {
    return {};
  }
}
