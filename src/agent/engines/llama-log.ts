// What llama-server's log says, at the verbosity with which Berth starts it.
import type { SlotEvent } from "./slots.ts";

/** Both come as the tokenizer is done. The first is fifty lines earlier, which helps in the race to stop the engine. */
export const TOKENIZER_READ = /token to piece cache size|loading model tensors/;
export const WEIGHTS_TAKEN = "model buffer size";
/** Older builds also print "HTTP server is listening", before they load. */
export const READY = /: (server is )?listening on /;
export const FATAL = /GGML_ASSERT|CUDA error|out of memory|ErrorDeviceLost|Remote RPC server crashed/;
export const LOCK_TROUBLE = /failed to mlock|mmap failed|mlock not supported/;

const OUT_OF_MEMORY =
  /cudaMalloc failed|out of memory|ErrorOutOfDeviceMemory|(unable|failed) to allocate (\S+ |compute \w+ )?buffer/;

/** The indices of the devices on which memory ran out. If the log names none of them, it may have been any. */
export function exhaustedDevices(lines: readonly string[], names: readonly string[]): number[] {
  const failures = lines.filter((line) => OUT_OF_MEMORY.test(line));
  const named = failures.flatMap((line) => /to allocate (?!compute)(\w+)\S* buffer/.exec(line)?.[1] ?? []);
  const isExhausted = (name: string): boolean => (named.length > 0 ? named.includes(name) : failures.length > 0);
  return names.flatMap((name, index) => (isExhausted(name) ? [index] : []));
}

const SLOT_LINE =
  / id +(\d+) \| task \d+ \| (?:cached n_tokens = (\d+), memory_seq_rm|stop processing: n_tokens = (\d+))/;
const SPEED_LINE = /(?<!prompt) eval time = +[\d.]+ ms \/ +(\d+) tokens \(.* ([\d.]+) tokens per second/;

/** The answers say some of this too, but each route in its own way, and none names its slot. */
export function slotEventOf(line: string): SlotEvent | undefined {
  const [, slot, reused, held] = SLOT_LINE.exec(line) ?? [];
  if (reused) return { kind: "reading", slot: Number(slot), cachedTokens: Number(reused) };
  if (held) return { kind: "ended", slot: Number(slot), tokens: Number(held) };
  const [, tokens, speed] = SPEED_LINE.exec(line) ?? [];
  return speed ? { kind: "generated", tokens: Number(tokens), tokensPerSecond: Number(speed) } : undefined;
}
