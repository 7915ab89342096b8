// What people put in front of llama.cpp: wrappers, and containers.
import { BerthError } from "../../../api/errors.ts";
import { known, type Call, type Surroundings, type Word } from "./call.ts";

const PROGRAMS: Record<string, Call["program"]> = {
  "llama-server": "server",
  "llama-cli": "cli",
  "llama-completion": "cli",
  "llama-mtmd-cli": "cli",
  // Their names until 2024.
  "./server": "server",
  "./main": "cli",
};
const WRAPPERS =
  /^(sudo|doas|env|exec|nohup|setsid|nice|ionice|time|timeout|taskset|numactl|stdbuf|prlimit|caffeinate)$/;
const MOST_WORDS = 2000;
const CONTAINERS = ["docker", "podman", "nerdctl"];
/** Every other option of `docker run` takes a value. */
const SWITCHES = /^(-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|quiet|replace))$/;

const baseName = ({ text }: Word): string => text.slice(text.lastIndexOf("/") + 1).replace(/\.exe$/, "");

const programOf = (word: Word): Call["program"] | undefined =>
  Object.entries(PROGRAMS).find(([name]) => name === word.text || name === baseName(word))?.[1];

/** A soft limit, as `ulimit`, `prlimit` and Docker write it. Null if it is no number. */
export function limitOf(text: string, unitBytes = 1): number | null {
  const [soft = ""] = text.split(":");
  if (soft === "unlimited" || soft === "-1") return Infinity;
  return /^\d+$/.test(soft) ? Number(soft) * unitBytes : null;
}

/** The start of llama.cpp that a command is, if it is one. */
export function findCall(words: readonly Word[], surroundings: Surroundings): Call[] {
  if (words.length > MOST_WORDS)
    throw new BerthError("invalid_request", `A command may have up to ${MOST_WORDS} words.`);
  for (const [index, word] of words.entries()) {
    const program = programOf(word);
    const isAssignment = index > 0 && setVariable(surroundings.env, word);
    if (isAssignment) continue;
    if (program) return [{ ...surroundings, program, args: words.slice(index + 1) }];
    if (CONTAINERS.includes(baseName(word))) return inContainer(words.slice(index + 1), surroundings.env);
    if (index === 0 && !WRAPPERS.test(baseName(word))) break;
    if (word.text.startsWith("--memlock=")) surroundings.lockableBytes = limitOf(word.text.slice("--memlock=".length));
  }
  return [];
}

function setVariable(env: Surroundings["env"], { text, isKnown }: Word): boolean {
  const [, name, value = ""] = /^(\w+)=(.*)$/s.exec(text) ?? [];
  if (name) env.set(name, { text: value, isKnown });
  return name !== undefined;
}

function inContainer(words: readonly Word[], outerEnv: Surroundings["env"]): Call[] {
  const start = words.findIndex(({ text }) => text === "run");
  if (start < 0) return [];
  const rest = words.slice(start + 1);
  const options: [string, Word][] = [];
  for (let word = rest[0]; word?.text.startsWith("-"); word = rest[0]) {
    rest.shift();
    const [flag = "", inline] = word.text.split(/=(.*)/s);
    const value = inline !== undefined ? { ...word, text: inline } : SWITCHES.test(flag) ? undefined : rest.shift();
    options.push([flag, value ?? known("")]);
  }
  const [image, ...args] = rest;
  const named = args[0] && programOf(args[0]);
  const entrypoint = options.flatMap(([flag, value]) => (flag === "--entrypoint" ? (programOf(value) ?? []) : []))[0];
  if (!image || !(named ?? entrypoint ?? /llama[._-]?(cpp|server)/i.test(image.text))) return [];
  // The "full" image takes the program as its first argument.
  const mode = /:full/.test(image.text) ? args[0]?.text : undefined;
  const isCli = /:light/.test(image.text) || mode === "--run" || mode === "-r";
  const program = named ?? entrypoint ?? (isCli ? "cli" : "server");
  return [{ ...surroundingsOf(options, outerEnv), program, args: args.slice(named || (mode && !entrypoint) ? 1 : 0) }];
}

function surroundingsOf(options: readonly [string, Word][], outerEnv: Surroundings["env"]): Surroundings {
  const all = (...flags: string[]): Word[] => options.flatMap(([flag, value]) => (flags.includes(flag) ? [value] : []));
  const env = new Map<string, Word>();
  const [gpus] = all("--gpus");
  const chosen = gpus && /device=([^"]+)/.exec(gpus.text)?.[1];
  if (chosen) env.set("NVIDIA_VISIBLE_DEVICES", { ...gpus, text: chosen });
  else if (gpus && /^\d\d?$/.test(gpus.text))
    env.set("NVIDIA_VISIBLE_DEVICES", known([...Array(Number(gpus.text)).keys()].join()));
  for (const word of all("-e", "--env")) {
    const inherited = outerEnv.get(word.text);
    if (!setVariable(env, word) && inherited) env.set(word.text, inherited);
  }
  const mounts = all("-v", "--volume").map(({ text }) => {
    const [host = "", inside = ""] = text.split(":");
    return { host, inside };
  });
  const isPrivileged = all("--privileged").length > 0;
  const mayLockAll = isPrivileged || all("--cap-add").some(({ text }) => /IPC_LOCK|^ALL$/i.test(text));
  const memlock = all("--ulimit").findLast(({ text }) => text.startsWith("memlock="));
  const [, amount, unit = ""] = /^([\d.]+)([kmgt]?)b?$/i.exec(all("-m", "--memory").at(-1)?.text ?? "") ?? [];
  return {
    env,
    // Without either, the limit is the daemon's own.
    lockableBytes: mayLockAll ? Infinity : limitOf(memlock?.text.slice("memlock=".length) ?? ""),
    memoryLimitBytes: Math.round(Number(amount) * 1024 ** "bkmgt".indexOf(unit.toLowerCase())) || undefined,
    container: { mounts, hasGpus: isPrivileged || all("--gpus", "--device", "--runtime").length > 0 },
  };
}
