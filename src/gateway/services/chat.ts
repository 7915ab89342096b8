import { z } from "zod";
import { BerthError } from "../../api/errors.ts";
import type { Caller } from "../auth/authenticator.ts";
import { throwIfRefused, wholeEvents } from "./answers.ts";
import type { InferenceService } from "./inference.ts";

export interface ChatRequest {
  model: string;
  max_tokens: number;
  [parameter: string]: unknown;
}

export const chatReplySchema = z.object({
  content: z.string(),
  reasoning: z.string().optional(),
  finishReason: z.string().nullable().describe("stop or length; null if the answer was not complete in time."),
  usage: z.object({ promptTokens: z.number(), completionTokens: z.number() }).nullable(),
  tokensPerSecond: z.number().nullable(),
});

export type ChatReply = z.infer<typeof chatReplySchema>;

const chunkSchema = z.object({
  error: z.object({ message: z.string() }).optional(),
  choices: z
    .array(
      z.object({
        finish_reason: z.string().nullish(),
        delta: z.object({ content: z.string().nullish(), reasoning_content: z.string().nullish() }),
      }),
    )
    .default([]),
  usage: z.object({ prompt_tokens: z.number(), completion_tokens: z.number() }).nullish(),
  timings: z.object({ predicted_per_second: z.number().nullish() }).optional(),
});

/** A chat completion as one value. If the signal aborts, it is what had been said by then. */
export async function chat(
  inference: InferenceService,
  caller: Caller,
  request: ChatRequest,
  signal: AbortSignal,
): Promise<ChatReply> {
  const reply: ChatReply = { content: "", finishReason: null, usage: null, tokensPerSecond: null };
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } });
  try {
    const answer = await inference.ask(caller, {
      model: request.model,
      path: "/v1/chat/completions",
      body,
      outputTokens: request.max_tokens,
      signal,
    });
    await throwIfRefused(answer);
    for await (const events of wholeEvents(answer.body)) {
      for (const line of events.toString().split("\n")) {
        if (line.startsWith("data: {")) absorb(reply, chunkSchema.parse(JSON.parse(line.slice("data: ".length))));
      }
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  return reply;
}

function absorb(reply: ChatReply, { error, choices: [choice], usage, timings }: z.infer<typeof chunkSchema>): void {
  if (error) throw new BerthError("engine_failed", error.message);
  reply.content += choice?.delta.content ?? "";
  if (choice?.delta.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + choice.delta.reasoning_content;
  reply.finishReason = choice?.finish_reason ?? reply.finishReason;
  if (usage) reply.usage = { promptTokens: usage.prompt_tokens, completionTokens: usage.completion_tokens };
  if (timings?.predicted_per_second) reply.tokensPerSecond = Math.round(timings.predicted_per_second * 10) / 10;
}
