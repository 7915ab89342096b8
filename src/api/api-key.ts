import { z } from "zod";
import { objectName, patterned } from "./fields.ts";
import { API_VERSION, type Kind, type ObjectMeta } from "./resource.ts";

/** Tells a key from a Kubernetes token, so that no key is ever sent to the API server. */
export const KEY_PREFIX = "berth_";

export const keySpecSchema = z.object({
  sha256: patterned(/^[0-9a-f]{64}$/, "64 lower-case hexadecimal digits", 64).describe("The hash of the key."),
  namespace: objectName.default("default").describe("Where its bare model names are looked up first."),
  expiresAt: z.string().meta({ format: "date-time" }).describe("When it stops working. By default, never.").optional(),
});

export interface ApiKey {
  metadata: ObjectMeta;
  spec: z.infer<typeof keySpecSchema>;
}

export const API_KEYS: Kind<ApiKey> = { apiVersion: API_VERSION, kind: "ApiKey", plural: "apikeys" };

/** The user that RBAC knows a key as. The hash is part of it, so that no other key of that name gets its bindings. */
export const userOfKey = ({ metadata, spec }: ApiKey): string =>
  `berth:key:${metadata.name}:${spec.sha256.slice(0, 20)}`;
