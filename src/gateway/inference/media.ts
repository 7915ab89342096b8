/** Where OpenAI's and Anthropic's formats nest the parts of a conversation. */
const CONTAINERS = ["messages", "input", "content", "output", "system"];
const MEDIA_TYPE = /image|audio|video|file|document/;

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;

const stringsIn = (value: unknown): string[] =>
  typeof value === "string" ? [value] : isObject(value) ? Object.values(value).flatMap(stringsIn) : [];

/** The strings of every part of a request that is an image, a sound or a file. Its depth must have been bounded. */
export function mediaIn(value: unknown, found: string[] = []): string[] {
  if (Array.isArray(value)) {
    for (const item of value) mediaIn(item, found);
  } else if (isObject(value) && typeof value.type === "string" && MEDIA_TYPE.test(value.type)) {
    for (const text of stringsIn(value)) found.push(text);
  } else if (isObject(value)) {
    // The input of a tool call is the tool's own affair.
    if (value.type !== "tool_use") for (const key of CONTAINERS) mediaIn(value[key], found);
  }
  return found;
}

export const isLink = (text: string): boolean => /^\s*(http|file:)/i.test(text.slice(0, 64));
