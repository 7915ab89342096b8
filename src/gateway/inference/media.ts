/** Where OpenAI's and Anthropic's formats nest the parts of a conversation. */
const CONTAINERS = ["messages", "input", "system"];
/** A further `input` is that of a tool call, which is the tool's own affair. */
const INNER_CONTAINERS = ["content", "output"];
const MEDIA_TYPE = /image|audio|video|file|document/;

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === "object" && value !== null;

const stringsIn = (value: unknown): string[] =>
  typeof value === "string" ? [value] : isObject(value) ? Object.values(value).flatMap(stringsIn) : [];

function mediaOfPart(part: unknown): string[] {
  if (Array.isArray(part)) return part.flatMap(mediaOfPart);
  if (!isObject(part)) return [];
  const isMedia = typeof part.type === "string" && MEDIA_TYPE.test(part.type);
  return isMedia ? stringsIn(part) : INNER_CONTAINERS.flatMap((key) => mediaOfPart(part[key]));
}

/** The strings of every part of a request that is an image, a sound or a file. Its depth must have been bounded. */
export const mediaIn = (body: unknown): string[] =>
  isObject(body) ? CONTAINERS.flatMap((key) => mediaOfPart(body[key])) : [];

export const isLink = (text: string): boolean => /^\s*(http|file:)/i.test(text.slice(0, 64));
