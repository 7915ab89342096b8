import { z } from "zod";
import { BerthError, codeOf, messageOf } from "../api/errors.ts";
import { formatBytes } from "../api/units.ts";
import { KubeError } from "../kube/client.ts";
import { MAX_BODY_BYTES } from "../rpc/inference.ts";

/** A refusal by Berth or by an engine. */
export interface Refusal {
  status: number;
  code: string;
  message: string;
  retry: boolean;
}

/** Anthropic's names for statuses. OpenAI's clients read the status and `code`, and take any type. */
const TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  504: "timeout_error",
};

const engineErrorSchema = z.object({ error: z.object({ message: z.string(), type: z.string().optional() }) });

export class EngineRefusal extends Error implements Refusal {
  readonly code: string;
  /** llama-server answers 500 to much bad input, which a retry would only send again. */
  readonly retry = false;

  constructor(
    readonly status: number,
    body: string,
  ) {
    const { message, type = "engine_error" } = parseEngineError(body) ?? { message: body.slice(0, 1000) };
    const isTooLong = type === "exceed_context_size_error" || /too large to process/.test(message);
    super(
      isTooLong
        ? `${message.replace(/[,.] (try )?increas.*/, "")}. Send less, or raise the model's spec.contextLength.`
        : message,
    );
    this.code = isTooLong ? "context_length_exceeded" : type;
    if (isTooLong) this.status = 400;
  }
}

function parseEngineError(body: string): z.infer<typeof engineErrorSchema>["error"] | undefined {
  try {
    return engineErrorSchema.parse(JSON.parse(body)).error;
  } catch {
    return undefined;
  }
}

export function toRefusal(error: unknown): Refusal {
  if (error instanceof BerthError || error instanceof EngineRefusal) return error;
  if (error instanceof KubeError && error.status < 500)
    return new BerthError("invalid_request", `Kubernetes refused the change: ${error.message}`);
  if (error instanceof KubeError || ["ECONNREFUSED", "ABORT_ERR"].includes(String(codeOf(error)))) {
    return new BerthError("cluster_unreachable", `The Kubernetes API server does not answer: ${messageOf(error)}`);
  }
  if (codeOf(error) === "FST_ERR_CTP_BODY_TOO_LARGE") {
    return new BerthError(
      "request_too_large",
      `The request is larger than the limit of ${formatBytes(MAX_BODY_BYTES)}.`,
    );
  }
  return new BerthError(String(codeOf(error)).startsWith("FST_ERR") ? "invalid_request" : "internal", messageOf(error));
}

/** One body that both OpenAI's and Anthropic's clients read as their own. */
export function errorBody({ status, code, message }: Refusal): object {
  const type = TYPES[status] ?? (status < 500 ? "invalid_request_error" : "api_error");
  return { type: "error", error: { message, type, param: null, code } };
}

export const errorHeaders = ({ status, retry }: Refusal): Record<string, string> => ({
  "x-should-retry": String(retry),
  ...(retry && { "retry-after": "2" }),
  ...(status === 401 && { "www-authenticate": "Bearer" }),
});
