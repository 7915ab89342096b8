import { z } from "zod";
import { BerthError } from "../../api/errors.ts";
import type { InferencePath } from "../../rpc/inference.ts";
import { parseJson } from "../json.ts";
import { isLink, mediaIn } from "./media.ts";

export interface Request {
  model: string;
  stream: boolean;
  outputTokens: number | undefined;
}

const limit = z.number().nullish();
const common = z.object({
  model: z.string().min(1),
  stream: z.boolean().nullish(),
  prompt: z.unknown().optional(),
  n: limit,
  n_cmpl: limit,
  n_predict: limit,
  max_tokens: limit,
  max_completion_tokens: limit,
  max_output_tokens: limit,
});
type Body = z.infer<typeof common>;

/** Stops at the first bad item, where `z.array` would spend gigabytes on describing a million of them. */
const listOf = (item: z.ZodType, what: string): z.ZodType =>
  z.custom((list) => Array.isArray(list) && list.length > 0 && list.every((entry) => item.safeParse(entry).success), {
    error: `expected a list of ${what} that is not empty`,
  });

const messages = common.extend({ messages: listOf(z.object({ role: z.string() }), "objects with a role") });
const textOrList = z.union([z.string(), z.array(z.unknown()).min(1)], {
  error: "expected a string, or a list that is not empty",
});
const texts = listOf(z.string(), "strings");

/** Only what routing needs is checked, and what would otherwise cost a swap to find out. The rest is the engine's. */
const ROUTES: Record<
  InferencePath,
  { schema: z.ZodType<Body>; limits?: (body: Body) => (number | null | undefined)[] }
> = {
  "/v1/chat/completions": {
    schema: messages,
    limits: (body) => [body.max_tokens, body.max_completion_tokens, body.n_predict],
  },
  "/v1/completions": {
    schema: common.extend({ prompt: textOrList }),
    limits: (body) => [body.max_tokens, body.n_predict],
  },
  "/v1/responses": { schema: common.extend({ input: textOrList }), limits: (body) => [body.max_output_tokens] },
  "/v1/messages": { schema: messages, limits: (body) => [body.max_tokens] },
  "/v1/messages/count_tokens": { schema: messages },
  "/v1/embeddings": { schema: common.extend({ input: textOrList }) },
  "/v1/rerank": { schema: common.extend({ query: z.string(), documents: texts }) },
};

export function parseRequest(path: InferencePath, raw: Buffer | undefined): Request {
  const { schema, limits } = ROUTES[path];
  const json = parseJson(raw);
  const parsed = schema.safeParse(json);
  if (!parsed.success) {
    const issues = parsed.error.issues
      .slice(0, 3)
      .map((issue) => `${issue.path.join(".") || "the body"}: ${issue.message}`);
    throw new BerthError("invalid_request", `${issues.join("; ")}.`);
  }
  const body = parsed.data;
  const media = mediaIn(json);
  if (media.some(isLink)) {
    // The engine would fetch it, from inside the cluster and from any host.
    throw new BerthError(
      "invalid_request",
      "Images and audio must be in the request, as base64 or a data: URL. Berth fetches no link for a request.",
    );
  }
  return {
    model: body.model,
    stream: Boolean(limits && body.stream),
    // An image's size says nothing of its tokens, so it counts as a request without a limit.
    outputTokens: media.length > 0 ? undefined : limits ? mostOutput(body, limits(body)) : 0,
  };
}

function mostOutput({ n, n_cmpl, prompt }: Body, limits: (number | null | undefined)[]): number | undefined {
  const given = limits.filter((tokens) => typeof tokens === "number");
  if (given.length === 0 || given.some((tokens) => tokens < 0)) return undefined;
  const prompts = Array.isArray(prompt) && typeof prompt[0] !== "number" ? prompt.length : 1;
  return Math.max(...given) * Math.max(1, n ?? 1, n_cmpl ?? 1) * prompts;
}
