/** A string, which the end of the text may cut, or a bracket. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*(?<quote>")?|[[\]{}]/gs;
/** The start of a string, with no escape cut in half. It is a fixed length, so that where the cut fell does not show. */
const STRING_START = /^"(?:[^"\\]|\\u.{4}|\\[^u]){0,4096}/s;

/** Parses about the first `mostBytes` of a valid JSON object, as if every list and object still open ended there. */
export function parseStart(json: Buffer, mostBytes: number): unknown {
  const text = new TextDecoder().decode(json.subarray(0, mostBytes));
  return JSON.parse(json.length > mostBytes ? closeOff(text) : text);
}

function closeOff(text: string): string {
  const closers: string[] = [];
  let whole = "";
  for (const { 0: token, index, groups } of text.matchAll(TOKEN)) {
    if (token === "{" || token === "[") closers.push(token === "{" ? "}" : "]");
    else if (token === "}" || token === "]") closers.pop();
    else if (groups?.quote) continue;
    else {
      const before = text.slice(0, index);
      if (before.trimEnd().endsWith(":")) whole = `${before}${STRING_START.exec(token)?.[0] ?? '"'}"`;
      break;
    }
    whole = text.slice(0, index + 1);
  }
  return whole === "" ? "{}" : whole + closers.reverse().join("");
}
