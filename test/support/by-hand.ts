// llama.cpp's programs, run as a person would run them, to compare Berth with.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { crc32, deflateSync } from "node:zlib";
import { request } from "undici";
import { MiB } from "../../src/api/units.ts";
import { freePort } from "../../src/runtime/ports.ts";
import { kilobyteField } from "../../src/runtime/process-table.ts";
import { until } from "./processes.ts";

/** The resident pages of those of a process's mappings that match. */
export function mappedBytesOf(pid, matches) {
  const mappings = readFileSync(`/proc/${pid}/smaps`, "utf8").split(/^(?=[0-9a-f]+-)/m);
  return kilobyteField(mappings.filter(matches).join(""), "Rss") ?? 0;
}

/** `VmHWM` is its peak, and `VmRSS` what it has now. Libraries are left out: all processes share one cached copy. */
export const ramBytesOf = (pid, field) =>
  kilobyteField(readFileSync(`/proc/${pid}/status`, "utf8"), field) -
  mappedBytesOf(pid, (mapping) => /^\S+ r-.p .*\.so/.test(mapping));

function start(program, args, env) {
  const child = spawn(program, args, { env: { ...process.env, ...env }, cwd: "/" });
  const closed = once(child, "close");
  const running = {
    pid: child.pid,
    log: "",
    hasEnded: () => child.exitCode !== null || child.signalCode !== null,
    ramBytes: (field) => ramBytesOf(child.pid, field),
    stop: () => (child.kill("SIGKILL"), closed),
  };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (running.log += text));
  return running;
}

export async function startWorker(llamaDir, port = undefined) {
  port ??= await freePort();
  const worker = start(`${llamaDir}/ggml-rpc-server`, ["--port", String(port)]);
  await until("the worker", async () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect").finally(() => socket.destroy());
  });
  return Object.assign(worker, { port, address: `127.0.0.1:${port}` });
}

export async function startServer(program, args, { env, verbosity = 4 } = {}) {
  const port = await freePort();
  const server = start(program, [...args, "--port", String(port), "--verbosity", String(verbosity)], env);
  const url = `http://127.0.0.1:${port}`;
  await until("llama-server", async () => server.hasEnded() || (await fetch(`${url}/health`)).ok, 120_000);
  if (server.hasEnded()) throw new Error(`llama-server ended:\n${server.log.slice(-2000)}`);
  const post = async (path, body) => {
    const response = await request(url + path, { method: "POST", body: JSON.stringify(body), reset: true });
    if (response.statusCode !== 200) throw new Error(await response.body.text());
    return response.body.json();
  };
  return Object.assign(server, {
    url,
    post,
    /** The greedy answer, as `Berth.ask` gets it. */
    ask: async (options = {}) => {
      const question = { messages: [{ role: "user", content: "Hello" }], max_tokens: 4, temperature: 0, ...options };
      return (await post("/v1/chat/completions", question)).choices[0].message.content;
    },
    /** The sum of the buffers of some kinds, such as `KV|RS`, that it logged for some devices. */
    bufferBytes: (kinds, devices = "\\S+") =>
      [...server.log.matchAll(new RegExp(` (?:${devices}) +(?:${kinds}) buffer size = +([\\d.]+) MiB`, "g"))].reduce(
        (bytes, [, size]) => bytes + size * MiB,
        0,
      ),
  });
}

/** A home of CPU-backed nodes, wired with no help from Berth. `via` may put a relay before each worker. */
export async function startSplit(llamaDir, path, { shards: [, ...remote] }, context, via = (worker) => worker) {
  const workers = await Promise.all(remote.map(() => startWorker(llamaDir)));
  const stopWorkers = () => Promise.all(workers.map((worker) => worker.stop()));
  const counts = remote.map(({ layers }) => layers);
  const args = [
    ...["-m", path, "-c", String(context), "--fit", "off"],
    ...["--rpc", (await Promise.all(workers.map(via))).map(({ address }) => address).join()],
    ...["-ngl", String(counts.reduce((a, b) => a + b)), "-ts", counts.join()],
  ];
  const server = await startServer(`${llamaDir}/llama-server`, args).catch(async (error) => {
    await stopWorkers();
    throw error;
  });
  return { ...server, stop: () => server.stop().then(stopWorkers) };
}

/** A message with a PNG of one colour in it. */
export function withImage(colour, size = 32) {
  const chunk = (type, data) => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([bigEndian(data.length), body, bigEndian(crc32(body))]);
  };
  const row = Buffer.from([0, ...Array(size).fill(colour).flat()]);
  const png = Buffer.concat([
    Buffer.from("89504e470d0a1a0a", "hex"),
    chunk("IHDR", Buffer.concat([bigEndian(size), bigEndian(size), Buffer.of(8, 2, 0, 0, 0)])),
    chunk("IDAT", deflateSync(Buffer.concat(Array(size).fill(row)))),
    chunk("IEND", Buffer.of()),
  ]);
  const image = { type: "image_url", image_url: { url: `data:image/png;base64,${png.toString("base64")}` } };
  return [{ role: "user", content: [{ type: "text", text: "What is this?" }, image] }];
}

const bigEndian = (number) => Buffer.from(number.toString(16).padStart(8, "0"), "hex");
