import { EnvHttpProxyAgent, request, type Dispatcher } from "undici";
import { messageOf } from "../../api/errors.ts";
import { ModelProblem } from "../../api/readiness.ts";
import { displaySource } from "../../api/source.ts";

export type WebResponse = Dispatcher.ResponseData;

export interface WebRequest {
  method?: "GET" | "HEAD";
  headers?: Record<string, string>;
  token: string | undefined;
  signal: AbortSignal;
  /** Returns a redirect to another origin instead of following it. */
  stayOnOrigin?: boolean;
}

export class RateLimited extends ModelProblem {
  constructor(
    host: string,
    readonly waitMs: number,
  ) {
    super("DownloadFailed", `${host} is limiting the rate of requests. Trying again in ${waitMs / 1000} s.`);
  }
}

const HUB_HOSTS = ["huggingface.co", "*.huggingface.co", "*.hf.co"];
const MAX_REDIRECTS = 10;
const STALL_MS = 60_000;

export function headerOf(response: WebResponse, name: string): string | undefined {
  const value = response.headers[name];
  return Array.isArray(value) ? value.join(", ") : value;
}

/** Closes a response without reading the rest of it. */
export function discard({ body }: WebResponse): void {
  body.on("error", () => undefined).destroy();
}

/** Requests for model files. Every hop must be to a host that the administrator allows. */
export class Web {
  readonly hub: URL;
  private readonly allowedHosts: string[];
  private readonly dispatcher = new EnvHttpProxyAgent({ headersTimeout: STALL_MS, bodyTimeout: STALL_MS });

  constructor(allowedHosts: readonly string[], hubEndpoint = "https://huggingface.co") {
    this.hub = new URL(hubEndpoint);
    this.allowedHosts = [...HUB_HOSTS, ...allowedHosts].map((host) => host.toLowerCase());
  }

  /** Fails with a `ModelProblem` on any status of 400 or above. */
  async fetch(
    target: string,
    { method = "GET", headers, token, signal, stayOnOrigin }: WebRequest,
  ): Promise<WebResponse> {
    if (!URL.canParse(target)) throw new ModelProblem("SourceNotFound", `${displaySource(target)} is not a valid URL.`);
    const first = new URL(target);
    for (let url = first, hops = 0; hops <= MAX_REDIRECTS; hops++) {
      this.checkAllowed(url);
      const authorization = token && url.origin === first.origin ? `Bearer ${token}` : undefined;
      const response = await request(url, {
        method,
        headers: { "user-agent": "berth", "accept-encoding": "identity", authorization, ...headers },
        signal,
        dispatcher: this.dispatcher,
      }).catch((error: unknown) => {
        throw new ModelProblem(
          "DownloadFailed",
          `${url.host} cannot be reached: ${messageOf(error) || "no connection"}.`,
        );
      });
      const location = response.statusCode >= 300 && headerOf(response, "location");
      const next = location ? new URL(location, url) : undefined;
      if (response.statusCode < 400 && (!next || (stayOnOrigin && next.origin !== url.origin))) return response;
      discard(response);
      if (!next || response.statusCode >= 400) throw refusal(first, response, token !== undefined);
      url = next;
    }
    throw new ModelProblem("DownloadFailed", `${displaySource(target)} redirects more than ${MAX_REDIRECTS} times.`);
  }

  private checkAllowed({ origin, protocol, hostname, host }: URL): void {
    if (origin === this.hub.origin) return;
    if (protocol !== "https:")
      throw new ModelProblem("SourceForbidden", `The source redirects to ${origin}, which is not HTTPS.`);
    const matches = (allowed: string): boolean =>
      allowed.startsWith("*") ? hostname.endsWith(allowed.slice(1)) : allowed === hostname || allowed === host;
    if (this.allowedHosts.some(matches)) return;
    throw new ModelProblem(
      "SourceForbidden",
      `Downloads from ${hostname} are not allowed. An administrator can add --allow-host ${hostname}.`,
    );
  }
}

function refusal(url: URL, response: WebResponse, hasToken: boolean): ModelProblem {
  const { statusCode } = response;
  const hubCode = headerOf(response, "x-error-code");
  const answer = `${displaySource(url.href)} answers ${statusCode}${hubCode ? ` (${hubCode})` : ""}`;
  if (statusCode === 429) {
    const seconds = /\bt=(\d+)/.exec(headerOf(response, "ratelimit") ?? "")?.[1] ?? headerOf(response, "retry-after");
    return new RateLimited(url.host, Math.min(Number(seconds) || 60, 3600) * 1000);
  }
  const tokenAdvice = hasToken ? "check that the token has access" : "give a token with spec.tokenSecretRef";
  if (hubCode === "GatedRepo")
    return new ModelProblem("SourceForbidden", `${answer}. Accept its terms on its page, and ${tokenAdvice}.`);
  if (statusCode === 404 || hubCode?.endsWith("NotFound")) {
    return new ModelProblem("SourceNotFound", `${answer}. Check the spelling; if it is private, ${tokenAdvice}.`);
  }
  if (statusCode === 401 || statusCode === 403) {
    return new ModelProblem("SourceForbidden", `${answer}. Check the spelling; if it is private, ${tokenAdvice}.`);
  }
  return new ModelProblem("DownloadFailed", `${answer}.`);
}
