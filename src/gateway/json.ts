import { BerthError, messageOf } from "../api/errors.ts";

/** Tool schemas reach a few dozen levels. llama.cpp walks JSON by recursion, so far deeper ones can crash it. */
export const MAX_JSON_DEPTH = 128;
/** A prompt of a million token ids fits. Each value costs far more to parse than the two bytes that it takes to send. */
export const MAX_JSON_VALUES = 1_200_000;

const decoder = new TextDecoder();
const QUOTE = 0x22;
const [BACKSLASH, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from("\\,[]{}");

export function parseJson(raw: Buffer = Buffer.alloc(0), maxValues = MAX_JSON_VALUES): unknown {
  checkStructure(raw, maxValues);
  try {
    return JSON.parse(decoder.decode(raw));
  } catch (error) {
    throw new BerthError("invalid_request", `The body is not valid JSON: ${messageOf(error)}.`);
  }
}

/** Before parsing, which would already have spent the time and the memory. */
function checkStructure(raw: Buffer, maxValues: number): void {
  for (let at = 0, depth = 0, values = 0; at < raw.length; at++) {
    const byte = raw[at];
    const opens = byte === OPEN_ARRAY || byte === OPEN_OBJECT;
    if (byte === QUOTE) at = endOfString(raw, at);
    else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) depth--;
    else if (opens && ++depth > MAX_JSON_DEPTH)
      throw new BerthError("invalid_request", `The body is nested deeper than the limit of ${MAX_JSON_DEPTH} levels.`);
    else if ((opens || byte === COMMA) && ++values > maxValues)
      throw new BerthError("request_too_large", `The body has more than the limit of ${maxValues} JSON values.`);
  }
}

/** Most of a large body is strings, which `indexOf` crosses far faster than a loop. */
function endOfString(raw: Buffer, start: number): number {
  for (let at = raw.indexOf(QUOTE, start + 1); at >= 0; at = raw.indexOf(QUOTE, at + 1)) {
    let backslashes = 0;
    while (raw[at - backslashes - 1] === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return raw.length;
}
