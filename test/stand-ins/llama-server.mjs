// A scripted llama-server, for faults that the real one cannot be made to show. It reads its script from MODEL.script,
// and appends what happens to it to MODEL.events.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const { NVIDIA_STAND_IN_DIR: driverDir, CUDA_VISIBLE_DEVICES: gpu } = process.env;
const flag = (name) => process.argv[process.argv.indexOf(name) + 1];

function describeBuild() {
  console.log("version: 0 (stand-in)\n--fit [on|off]\nAvailable devices:");
  if (process.env.GGML_STAND_IN_METAL) console.log("  MTL0: Apple M2 (10922 MiB, 10922 MiB free)");
  const cards = driverDir ? readFileSync(`${driverDir}/gpus`, "utf8").trim().split("\n") : [];
  for (const [index, card] of cards.entries())
    console.log(`  CUDA${index}: ${card.split(" ").slice(2).join(" ")} (1024 MiB, 1024 MiB free)`);
}

async function run() {
  const script = JSON.parse(readFileSync(`${flag("--model")}.script`, "utf8"));
  const record = (event, details) =>
    appendFileSync(`${flag("--model")}.events`, `${JSON.stringify({ event, ...details })}\n`);
  process.on("SIGTERM", () => undefined);
  record("start", { pid: process.pid, env: Object.keys(process.env), gpu });
  if (script.lastWords) {
    console.error(script.lastWords);
    process.exit(1);
  }

  if (script.exhausts?.includes(gpu)) {
    console.error(
      "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 99.00 MiB on device 0: cudaMalloc failed: out of memory",
    );
    console.error("llama_model_load: error loading model: unable to allocate CUDA0 buffer");
    process.exit(1);
  }

  if (script.holds) {
    const holder = script.childHolds ? spawn("sleep", ["600"], { stdio: "ignore" }) : process;
    writeFileSync(`${driverDir}/held/${script.holdsAs ?? holder.pid}`, `${gpu} ${script.holds}`);
    record("hold", { pid: holder.pid });
  }
  await sleep(script.loadMs ?? 0);
  const server = createServer((request, response) => answer(script, record, request, response).catch(() => undefined));
  await once(server.listen(flag("--host")), "listening");
  console.error(`srv  llama_server: listening on unix://${flag("--host")}`);
}

async function answer(script, record, request, response) {
  const { stream, max_tokens: count = Infinity, user } = await json(request);
  if (request.url === "/tokenize") return response.end('{"tokens":[]}');
  const closed = new AbortController();
  record("request", { user });
  response.on("close", () => {
    record("close", { user });
    closed.abort();
  });
  const chunk = (delta, reason) =>
    `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: reason }] })}\n\n`;
  const token = `${flag("--alias")} `.padEnd(script.tokenBytes ?? 0);

  await sleep(script.promptMs ?? 0, undefined, closed);
  response.writeHead(200, { "content-type": stream ? "text/event-stream" : "application/json" });
  for (let sent = 0; sent < count; sent++) {
    if (sent === script.diesAfter)
      return response.write('data: {"choices":[{"ind', () => process.kill(process.pid, "SIGKILL"));
    if (script.tokenBytes) record("token");
    if (stream && !response.write(chunk({ content: token }, null))) await once(response, "drain", closed);
    await sleep(script.tokenMs ?? 0, undefined, closed);
  }
  const whole = { choices: [{ message: { content: token.repeat(stream ? 0 : count) }, finish_reason: "length" }] };
  response.end(stream ? `${chunk({}, "length")}data: [DONE]\n\n` : JSON.stringify(whole));
}

if (process.argv.includes("--model")) await run();
else describeBuild();
