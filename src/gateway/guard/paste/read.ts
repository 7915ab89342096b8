import { badPaste, checkDepth, checkLength } from "./call.ts";
import { toInvocation, type Invocation } from "./invocation.ts";

const FENCED = /^[ \t]*```.*\n([^]*?)(?:^[ \t]*```|(?![^]))/gm;
const SHELL_PROMPT = /^[ \t]*(?:(?:\([\w.-]+\) )?[\w.-]+@[\w.-]+:\S*[$#]|\$) /gm;

/** What a pasted command line or Python snippet asks of llama.cpp. Nothing in it is run. */
export async function readPaste(pasted: string): Promise<Invocation> {
  checkLength(pasted.length);
  const source = tidy(pasted);
  checkBrackets(source);
  // Most gateways never see a paste, so they do not load the parsers.
  const [{ pythonCalls }, { shellCalls }] = await Promise.all([import("./python.ts"), import("./shell.ts")]);
  const inPython = pythonCalls(source);
  const [first, ...others] = inPython.length > 0 ? inPython : shellCalls(source);
  if (!first) throw badPaste("starts no model. Paste a llama-server or llama-cli command, or a call of Llama(...).");
  const invocation = toInvocation(first);
  if (others.length > 0) invocation.notes.push(`The paste starts ${others.length + 1} models. This is the first.`);
  return invocation;
}

/** Takes off what terminals, chats and web pages add. */
function tidy(pasted: string): string {
  const text = pasted.replace(/\r\n?/g, "\n").replace(/[\u00a0\ufeff]/g, " ");
  const blocks = [...text.matchAll(FENCED)].map(([, block = ""]) => block);
  const code = blocks.length > 0 ? blocks.join("\n") : (/^`+([^`]+)`+$/.exec(text.trim())?.[1] ?? text);
  const bare = code
    .replace(SHELL_PROMPT, "")
    .replace(/^[ \t]*(>>>|\.\.\.) /gm, "")
    .replace(/\\[ \t]*\n(> (?=\s*-))?/g, "\\\n");
  const lines = bare.split("\n");
  const indent = Math.min(...lines.map((line) => line.search(/\S/)).filter((column) => column >= 0));
  return lines.map((line) => line.slice(indent)).join("\n");
}

/** The parsers recurse, so this comes before them. */
function checkBrackets(source: string): void {
  let depth = 0;
  for (const character of source) {
    if ("([{".includes(character)) checkDepth(++depth);
    else if (")]}".includes(character)) depth = Math.max(0, depth - 1);
  }
}
