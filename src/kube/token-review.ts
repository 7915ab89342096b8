import type { Kind } from "../api/resource.ts";
import type { KubeClient } from "./client.ts";
import type { UserInfo } from "./kinds.ts";

const TOKEN_REVIEWS: Kind<{ status: { authenticated?: boolean; user?: UserInfo; audiences?: string[] } }> = {
  apiVersion: "authentication.k8s.io/v1",
  kind: "TokenReview",
  plural: "tokenreviews",
};

/** The owner of a valid token. Without an audience, it must be one that the API server itself would take. */
export async function reviewToken(kube: KubeClient, token: string, audience?: string): Promise<UserInfo | undefined> {
  const { status } = await kube.create(TOKEN_REVIEWS, { spec: { token, audiences: audience && [audience] } });
  const isForAudience = audience === undefined || status.audiences?.includes(audience);
  return status.authenticated && isForAudience ? status.user : undefined;
}

export const serviceAccountUser = (namespace: string, name: string): string =>
  `system:serviceaccount:${namespace}:${name}`;
