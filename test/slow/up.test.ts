import { execFile, execFileSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Berth } from "../support/berth.ts";
import { descendantsOf, isRunning, processes } from "../support/processes.ts";
import { inRepo } from "../support/programs.ts";

const FLAGS = ["--device-memory", "160Mi"];
const berth = new Berth();
const text = {};

const refusalOf = (...flags) =>
  promisify(execFile)(process.execPath, [
    inRepo("dist/berth.js"),
    "up",
    "--state-dir",
    join(berth.dir, "other"),
    ...flags,
  ]).then(
    () => "it started",
    ({ code, stderr }) => `${code}: ${stderr}`,
  );
const family = () => [berth.process.pid, ...descendantsOf(berth.process.pid).map(({ pid }) => pid)];
const survivorsOf = (pids) => processes().filter(({ pid }) => pids.includes(pid));

beforeAll(async () => {
  berth.generate("Éclair v1.5", "tiny", 1);
  berth.generate("sub/second", "tiny", 2);
  berth.generate("mmproj-second", "tiny", 3);
  await berth.start(FLAGS);
  for (const model of ["eclair-v1.5", "second"]) text[model] = await berth.ask(model);
});
afterAll(() => berth.dispose());

test("it says how to connect, keeps the token private, and places the folder's models", async () => {
  const file = join(berth.stateDir, "connection.json");
  expect(Object.keys(JSON.parse(readFileSync(file, "utf8")))).toEqual(["url", "token", "kubeconfig"]);
  for (const path of [file, berth.kubeconfig, join(berth.stateDir, "state.json")])
    expect(statSync(path).mode & 0o777).toBe(0o600);
  expect(berth.output).toContain(`export KUBECONFIG=${berth.kubeconfig}`);
  expect(berth.output).toContain(`"url":"${berth.url}/mcp"`);
  expect((await berth.openai.models.list()).data.map(({ id }) => id)).toEqual(["eclair-v1.5", "second"]);
  expect(await berth.ask("Éclair v1.5")).toBe(text["eclair-v1.5"]);
});

test("everything listens on loopback only", () => {
  const pids = family();
  const listeners = execFileSync("ss", ["-Hltnp"], { encoding: "utf8" })
    .split("\n")
    .filter((line) => pids.some((pid) => line.includes(`pid=${pid},`)));
  // The API server, the gateway, and three ports each of the operator and the agent. etcd and the engines have none.
  expect(listeners.map((line) => line.split(/\s+/)[3].replace(/:\d+$/, ""))).toEqual(Array(8).fill("127.0.0.1"));
});

test("bad flags, a port in use and a folder in use are each refused by name", async () => {
  expect(await refusalOf("--device-memory", "8GB")).toMatch(/^1: .*--device-memory.*a size such as 512Mi/);
  expect(await refusalOf("--models-dir", "/no/such")).toBe("1: berth: --models-dir /no/such is not a folder.\n");
  expect(await refusalOf("--port", "0", "--llama-cpp", berth.dir)).toMatch(
    /^1: berth: --llama-cpp .* executable llama-server/,
  );
  expect(await refusalOf("--port", new URL(berth.url).port)).toMatch(/^1: berth: Port \d+ is in use/);
  expect(await refusalOf("--state-dir", berth.stateDir)).toContain(`is in use by process ${berth.process.pid}`);
  expect(existsSync(join(berth.stateDir, "connection.json"))).toBe(true);
});

test("swaps go on while the operator and the API server are frozen, even after the agent restarts", async () => {
  const frozen = ["operator", "kube-apiserver"].map((name) => berth.part(name).pid);
  for (const pid of frozen) process.kill(pid, "SIGSTOP");
  onTestFinished(() => frozen.forEach((pid) => process.kill(pid, "SIGCONT")));
  await berth.restart("node-1");
  for (const [model, answer] of Object.entries(text)) expect(await berth.ask(model)).toBe(answer);
});

test.each(["etcd", "kube-apiserver"])("%s is restarted if it dies, and changes work again", async (part) => {
  await berth.restart(part);
  await expect.poll(() => berth.kube.ping("/readyz"), { timeout: 60_000 }).toBe(true);
  await expect.poll(() => berth.get("second"), { timeout: 30_000 }).toBeDefined();
  await berth.place(`after-${part}`, { source: `file://${berth.modelsDir}/sub/second.gguf` });
  await expect.poll(() => berth.ask(`after-${part}`)).toBe(text.second);
});

test("engines that outlive both the agent and its guardian are swept up at the next start", async () => {
  await berth.ask("second");
  const agent = berth.part("node-1").pid;
  const engine = berth.engines().find(({ model }) => model === "second");
  const guardian = descendantsOf(agent).find(({ command }) => command.includes(" guardian "));
  // A stopped process heeds nothing but SIGKILL.
  for (const pid of [engine.pid, agent]) process.kill(pid, "SIGSTOP");
  process.kill(guardian.pid, "SIGKILL");
  onTestFinished(() => rmSync(guardian.command.split(" ").at(-1), { recursive: true, force: true }));
  await berth.restart("node-1");
  expect(isRunning(engine.pid)).toBe(false);
});

test("SIGTERM ends everything, and the state survives", async () => {
  await berth.ask("second");
  await berth.edit("second", { priority: 7 });
  const [pids, token] = [family(), berth.token];
  await berth.stop();
  expect(berth.process.exitCode).toBe(0);
  await expect.poll(() => survivorsOf(pids), { timeout: 2000 }).toEqual([]);
  expect(existsSync(join(berth.stateDir, "connection.json"))).toBe(false);

  rmSync(join(berth.modelsDir, "Éclair v1.5.gguf"));
  await berth.start(FLAGS);
  expect(berth.token).toBe(token);
  expect((await berth.get("second")).spec.priority).toBe(7);
  expect(await berth.get("eclair-v1.5")).toBeUndefined();
  expect(await berth.ask("second")).toBe(text.second);
});

test("the binding that version 0.1 gave its operator is removed, and a person's of the same name is kept", async () => {
  const bind = (name, user) =>
    berth.kubectl(["create", "clusterrolebinding", name, `--clusterrole=${name}`, `--user=${user}`]);
  await bind("berth-operator", "berth-operator");
  await bind("berth-gateway", "someone");
  await berth.stop();
  await berth.start(FLAGS);
  expect(
    (await berth.kubectl(["get", "clusterrolebindings", "--output=name"])).match(/\/berth-(operator|gateway)$/gm),
  ).toEqual(["/berth-gateway"]);
  expect(await berth.ask("second")).toBe(text.second);
});

test("SIGKILL leaves nothing behind either", async () => {
  const pids = family();
  expect(berth.engines().length).toBeGreaterThan(0);
  berth.process.kill("SIGKILL");
  await expect.poll(() => survivorsOf(pids)).toEqual([]);
});

test("a state folder of a newer Berth is refused, and left as it is", async () => {
  const file = join(berth.stateDir, "state.json");
  writeFileSync(file, '{"version":2}');
  expect(await refusalOf("--port", "0", "--state-dir", berth.stateDir)).toContain(
    "has format version 2, and this Berth reads up to 1",
  );
  expect(readFileSync(file, "utf8")).toBe('{"version":2}');
});

test("the demo shows two models answering in turn", async () => {
  // A hub that cannot be reached, so that the test downloads nothing.
  const env = { ...process.env, HF_ENDPOINT: "https://127.0.0.1:9" };
  const { stdout } = await promisify(execFile)(inRepo("node_modules/.bin/tsx"), [inRepo("examples/demo.ts")], { env });
  expect(stdout).toContain("Hugging Face cannot be reached");
  expect(stdout.match(/first token after \d+ ms/g).length).toBeGreaterThanOrEqual(4);
});
