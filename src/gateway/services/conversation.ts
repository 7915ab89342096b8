import { createHash } from "node:crypto";
import { MiB } from "../../api/units.ts";
import type { InferencePath } from "../../rpc/inference.ts";
import { parseStart } from "./json-start.ts";

/** A body below this is read again in less time than another replica takes to load. */
const SHORT_BYTES = 1024;
/** No more of a body is looked at. It is about 250,000 tokens of text. */
const READ_BYTES = MiB;
/** Where the model's first turn begins, in the common chat templates and in transcripts. */
const FIRST_ANSWER =
  /(?:\|>|<\||<start_of_turn>)(?:assistant|model)\b|\[\/INST\]|\n(?:### )?(?:assistant|response|ai):/i;
/** What stands for the opening of a prompt that has no turns, in characters or tokens. */
const PLAIN_OPENING = 512;

type Fields = Record<string, unknown>;

const OPENINGS: Partial<Record<InferencePath, (body: Fields) => unknown[]>> = {
  "/v1/chat/completions": ({ messages }) => beforeFirstAnswer(messages),
  "/v1/messages": ({ system, messages }) => [system, ...beforeFirstAnswer(messages)],
  "/v1/responses": ({ instructions, input }) => [instructions, ...beforeFirstAnswer(input)],
  "/v1/completions": ({ prompt }) => [openingOfPrompt(prompt)],
};

/**
 * Names a conversation by all that was said before the model first answered, which every later turn repeats.
 * Undefined for a request with no prefix worth going back for. The body must be a valid JSON object.
 */
export function conversationOf(path: InferencePath, body: Buffer | string): string | undefined {
  const openingOf = OPENINGS[path];
  if (!openingOf || Buffer.byteLength(body) < SHORT_BYTES) return undefined;
  const fields = fieldsOf(parseStart(typeof body === "string" ? Buffer.from(body) : body, READ_BYTES));
  return createHash("sha256").update(openingOf(fields).flatMap(textsOf).join("\n")).digest("hex");
}

const fieldsOf = (value: unknown): Fields => (typeof value === "object" && value !== null ? (value as Fields) : {});

function beforeFirstAnswer(messages: unknown): unknown[] {
  if (!Array.isArray(messages)) return [messages];
  // The Responses API has items without a role, such as calls of tools. They too come from the model.
  const end = messages.findIndex(
    (message) => !["system", "developer", "user"].includes(fieldsOf(message).role as string),
  );
  return messages.slice(0, end < 0 ? undefined : end).map((message) => fieldsOf(message).content);
}

/** Clients turn a text into a list of parts and back, and move their cache marks, from one turn to the next. */
function textsOf(content: unknown): string[] {
  if (!Array.isArray(content)) return typeof content === "string" ? [content] : [];
  return content
    .map(fieldsOf)
    .map((part) => (typeof part.text === "string" ? part.text : JSON.stringify({ ...part, cache_control: undefined })));
}

function openingOfPrompt(prompt: unknown): string {
  if (typeof prompt === "string") return prompt.slice(0, FIRST_ANSWER.exec(prompt)?.index ?? PLAIN_OPENING);
  if (!Array.isArray(prompt)) return "";
  return typeof prompt[0] === "number" ? JSON.stringify(prompt.slice(0, PLAIN_OPENING)) : openingOfPrompt(prompt[0]);
}
