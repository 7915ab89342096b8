import { BerthError, isErrorCode } from "../api/errors.ts";
import type { ModelKind } from "../api/model-placement.ts";
import { MiB } from "../api/units.ts";

// Requests go from gateway to agent as plain HTTP over mutual TLS: the client's body untouched, and these headers.

/** The placement's uid, so that a new model of the same name is never mistaken for the old. */
export const MODEL_HEADER = "berth-model";
export const HOME_HEADER = "berth-home";
/** The most tokens that the answer may have. Absent if the request sets no limit. */
export const OUTPUT_HEADER = "berth-output-tokens";
/** A refusal by the agent: a header if nothing was sent yet, and otherwise a trailer. */
export const ERROR_FIELD = "berth-error";

export const MAX_BODY_BYTES = 32 * MiB;

/** Every path that reaches an engine, with the kind of model that answers it. */
export const INFERENCE_PATHS = {
  "/v1/chat/completions": "Chat",
  "/v1/completions": "Chat",
  "/v1/responses": "Chat",
  "/v1/messages": "Chat",
  "/v1/messages/count_tokens": "Chat",
  "/v1/embeddings": "Embedding",
  "/v1/rerank": "Rerank",
} as const satisfies Record<string, ModelKind>;

export type InferencePath = keyof typeof INFERENCE_PATHS;

export const isInferencePath = (path: string): path is InferencePath => Object.hasOwn(INFERENCE_PATHS, path);

export const encodeError = ({ code, message }: BerthError): string =>
  new URLSearchParams({ code, message: message.slice(0, 3000) }).toString();

export function decodeError(field: string): BerthError {
  const fields = new URLSearchParams(field);
  const code = fields.get("code") ?? "";
  return new BerthError(isErrorCode(code) ? code : "internal", fields.get("message") ?? field);
}
