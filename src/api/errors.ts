/**
 * Every refusal that Berth gives. The official SDKs retry 408, 409, 429 and 5xx by themselves, so whatever only a
 * person can mend has another 4xx, or `retry: false`.
 */
const REFUSALS = {
  invalid_request: { status: 400, retry: false },
  unauthenticated: { status: 401, retry: false },
  forbidden: { status: 403, retry: false },
  not_found: { status: 404, retry: false },
  model_not_found: { status: 404, retry: false },
  method_not_allowed: { status: 405, retry: false },
  request_too_large: { status: 413, retry: false },
  model_does_not_fit: { status: 422, retry: false },
  out_of_memory: { status: 422, retry: false },
  model_unusable: { status: 422, retry: false },
  model_suspended: { status: 422, retry: false },
  queue_full: { status: 429, retry: true },
  gateway_busy: { status: 429, retry: true },
  internal: { status: 500, retry: false },
  engine_failed: { status: 502, retry: false },
  answer_cut: { status: 502, retry: false },
  download_failed: { status: 502, retry: false },
  model_not_ready: { status: 503, retry: true },
  model_moved: { status: 503, retry: true },
  memory_in_use: { status: 503, retry: true },
  device_failed: { status: 503, retry: true },
  node_stopping: { status: 503, retry: true },
  node_unreachable: { status: 503, retry: true },
  cluster_unreachable: { status: 503, retry: true },
  queue_timeout: { status: 504, retry: false },
  load_timeout: { status: 504, retry: false },
} as const;

export type ErrorCode = keyof typeof REFUSALS;

/** A failure whose message is written for the user: it names the cause and, where there is one, the fix. */
export class BerthError extends Error {
  readonly status: number;
  readonly retry: boolean;

  constructor(
    readonly code: ErrorCode,
    message: string,
  ) {
    super(message);
    ({ status: this.status, retry: this.retry } = REFUSALS[code]);
  }
}

export const isErrorCode = (code: string): code is ErrorCode => Object.hasOwn(REFUSALS, code);

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const toBerthError = (error: unknown, code: ErrorCode = "internal"): BerthError =>
  error instanceof BerthError ? error : new BerthError(code, messageOf(error));

/** The `code` of a system or library error, such as `ENOENT`. */
export const codeOf = (error: unknown): unknown => (error instanceof Error && "code" in error ? error.code : undefined);
