import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { findCondition } from "../../src/api/conditions.ts";
import { startModelHost } from "../stand-ins/model-host.ts";
import { Berth, placement } from "../support/berth.ts";
import { writeModel } from "../support/models.ts";
import { defaultLlama } from "../support/programs.ts";

const berth = new Berth();
const data = readFileSync(writeModel(join(berth.dir, "remote.gguf"), "tiny", 5));
const sha256 = hash("sha256", data);
let host, env, expected;

const message = async (name) => findCondition(await berth.get(name), "Ready")?.message;
const downloads = join(berth.stateDir, "nodes/node-1/downloads/default");
const folderOf = (name) =>
  join(
    downloads,
    readdirSync(downloads).find((entry) => entry.startsWith(`${name}.gguf-`)),
  );
const cutHalfway = (response, part) => response.write(part.subarray(0, part.length / 2), () => response.socket.end());

async function offer(name, behaviour, spec = { sha256 }) {
  const file = host.add(`${name}.gguf`, data, behaviour);
  await berth.apply(placement(name, { source: `${host.storeUrl}/${name}.gguf`, ...spec }));
  return file;
}

/** The fault is named, nothing is served or evicted, and once `clear` has run the download ends by itself. */
async function expectRecovery(name, cause, clear) {
  await expect.poll(() => message(name)).toMatch(cause);
  expect(findCondition(await berth.get(name), "Ready").status).toBe("False");
  expect(await berth.resident()).toEqual(["local"]);
  clear();
  await expect.poll(async () => findCondition(await berth.get(name), "Ready").status, { timeout: 30_000 }).toBe("True");
  expect(hash("sha256", readFileSync(join(folderOf(name), "model.gguf")))).toBe(sha256);
  expect(readdirSync(folderOf(name)).sort()).toEqual(["manifest.json", "model.gguf"]);
}

beforeAll(async () => {
  host = await startModelHost();
  const authorities = [
    process.env.NODE_EXTRA_CA_CERTS && readFileSync(process.env.NODE_EXTRA_CA_CERTS, "utf8"),
    host.ca,
  ];
  writeFileSync(join(berth.dir, "ca.crt"), authorities.filter(Boolean).join("\n"));
  env = { NODE_EXTRA_CA_CERTS: join(berth.dir, "ca.crt"), HF_ENDPOINT: host.hubUrl, NO_PROXY: "127.0.0.1" };
  await berth.start(["--device-memory", "160Mi", "--allow-host", new URL(host.storeUrl).host], env);
  await berth.place("local", { source: berth.generate("local", "tiny", 5) });
  expected = await berth.ask("local");
});
afterAll(async () => {
  host.close();
  await berth.dispose();
});

test("a download that is cut resumes where it stopped", async () => {
  const file = await offer("cut", { send: cutHalfway });
  await expectRecovery("cut", /was cut at .* of 7 MiB/, () => delete file.send);
  const resumed = host.requests.filter(({ path, range }) => path === "/cut.gguf" && /^bytes=[1-9]\d*-$/.test(range));
  expect(resumed.length).toBeGreaterThan(0);
});

test("a server that ignores ranges makes it start again", async () => {
  const file = await offer("rangeless", { ignoresRanges: true, send: cutHalfway });
  await expectRecovery("rangeless", /was cut at/, () => delete file.send);
});

test("a login page is not taken for a model", async () => {
  const file = await offer("login", {
    fault: (_request, response) => response.writeHead(200, { "content-type": "text/html" }).end("<html>Sign in"),
  });
  await expect(berth.ask("login")).rejects.toThrow(/502 .*web page/);
  await expectRecovery("login", /answers with a web page/, () => delete file.fault);
});

test("a corrupted download is discarded", async () => {
  const file = await offer("corrupt", {
    send: (response, part) => response.end(Buffer.from(part).fill(7, part.length - 100)),
  });
  await expectRecovery("corrupt", new RegExp(`${sha256} was expected`), () => delete file.send);
});

test("a full disk is named", async () => {
  const file = await offer("full", { send: cutHalfway });
  await expect.poll(() => message("full")).toContain("was cut");
  const partial = join(folderOf("full"), "model.gguf.partial");
  rmSync(partial);
  symlinkSync("/dev/full", partial);
  delete file.send;
  await expectRecovery("full", /The disk of .* is full/, () => rmSync(partial));
});

test("a finished download that is truncated is fetched again", async () => {
  const file = await offer("shrunk", {});
  await berth.settled("shrunk");
  file.fault = (_request, response) => response.writeHead(503).end();
  truncateSync(join(folderOf("shrunk"), "model.gguf"), 1_000_000);
  await expectRecovery("shrunk", /answers 503/, () => delete file.fault);
});

test("a file that changes between two tries is not joined to its old half", async () => {
  const file = await offer("changed", { send: cutHalfway, data: Buffer.from(data).fill(1, 1_000_000, 1_000_100) }, {});
  await expectRecovery("changed", /was cut at/, () => Object.assign(file, { data, send: undefined }));
});

test("a model that is too large is refused from its header, before it is downloaded", async () => {
  await offer("vast", {}, { contextLength: 500_000 });
  expect(findCondition(await berth.settled("vast"), "Ready").reason).toBe("DoesNotFit");
  expect(host.requests.filter(({ path, range }) => path === "/vast.gguf" && !range)).toEqual([]);
});

test("a host that is not allowed gets no request, directly or by a redirect", async () => {
  const elsewhere = host.storeUrl.replace("127.0.0.1", "localhost");
  const direct = await berth.place("direct", { source: `${elsewhere}/secret.gguf` });
  expect(findCondition(direct, "Ready").message).toContain("--allow-host localhost");
  await offer("bounced", {
    fault: (_request, response) => response.writeHead(302, { location: `${elsewhere}/secret.gguf` }).end(),
  });
  await expect.poll(() => message("bounced")).toContain("--allow-host localhost");
  expect(host.requests.filter(({ path }) => path === "/secret.gguf")).toEqual([]);
});

test("a slow download shows its progress, and a tool that waits for it returns a task in time", async () => {
  let finish;
  const send = (response, part) => {
    let sent = 0;
    const trickle = setInterval(() => response.write(part.subarray(sent, (sent += 50_000))), 500);
    finish = () => {
      clearInterval(trickle);
      response.end(part.subarray(sent));
    };
  };
  host.add("slow.gguf", data, { send });
  const { call } = await berth.mcp();
  const started = await call(
    "load_model",
    { model: "slow", source: `${host.storeUrl}/slow.gguf` },
    { timeout: 45_000 },
  );
  expect(started).toMatchObject({
    phase: "Pending",
    finished: false,
    message: expect.stringMatching(/^Downloading: [1-9]\d% of 7 MiB/),
  });
  expect((await berth.get("slow")).status).toMatchObject({
    phase: "Downloading",
    download: { totalBytes: data.length },
  });
  finish();
  expect(await call("get_task", { task: started.task })).toMatchObject({ phase: "Succeeded" });
  expect(await berth.ask("slow")).toBe(expected);
});

test("a gated repository takes its token from a Secret, which goes to the hub alone and is never stored", async () => {
  for (const name of ["mmproj-Q4_K_M.gguf", "gated-Q4_K_M.gguf", "gated-Q8_0.gguf"]) {
    host.add(`org/gated/${name}`, name.startsWith("gated-Q4") ? data : Buffer.from("other"), { token: "hf_secret" });
  }
  expect(findCondition(await berth.place("gated", { source: "hf://org/gated" }), "Ready").message).toMatch(
    /GatedRepo.*spec.tokenSecretRef/,
  );
  await berth.edit("gated", { tokenSecretRef: { name: "hub" } });
  await expect.poll(() => message("gated")).toContain("The Secret default/hub does not exist");
  await berth.apply({
    apiVersion: "v1",
    kind: "Secret",
    metadata: { name: "hub" },
    stringData: { token: "hf_secret\n" },
  });
  await expect.poll(() => berth.ask("gated"), { interval: 500 }).toBe(expected);

  expect(host.requests.filter((request) => request.host !== "hub" && request.authorization)).toEqual([]);
  const stored = readFileSync(join(berth.stateDir, "nodes/node-1/desired.json"), "utf8");
  expect(stored + berth.log("node-1") + berth.log("operator") + JSON.stringify(await berth.get("gated"))).not.toContain(
    "hf_secret",
  );

  await berth.kubectl(["create", "namespace", "stranger"]);
  const copy = await berth.place("gated", { source: "hf://org/gated" }, "stranger");
  expect(findCondition(copy, "Ready").reason).toBe("SourceForbidden");
});

test("a placement reaches no Secret of another namespace, and none that opens the cluster", async () => {
  const place = async (name, tokenSecretRef, namespace) =>
    findCondition(await berth.place(name, { source: "hf://org/gated", tokenSecretRef }, namespace), "Ready").message;
  const sent = host.requests.length;
  expect(await place("same-name", { name: "hub" }, "stranger")).toContain("stranger/hub does not exist");
  await expect(place("path", { name: "../../default/secrets/hub" }, "stranger")).rejects.toThrow(
    /must be a Kubernetes name/,
  );
  expect(await place("field", { name: "hub", namespace: "default" }, "stranger")).toContain(
    "stranger/hub does not exist",
  );
  expect(await place("key", { name: "berth-authority", key: "tls.key" }, "berth-system")).toContain(
    "is not sent to any host",
  );
  expect(host.requests.slice(sent).filter(({ authorization }) => authorization)).toEqual([]);
});

test("a model in several parts is fetched whole, and a missing quantisation lists those there are", async () => {
  execFileSync(
    join(await defaultLlama(), "llama-gguf-split"),
    ["--split-max-tensors", "30", join(berth.dir, "remote.gguf"), join(berth.dir, "m-Q8_0")],
    { stdio: "ignore" },
  );
  const parts = readdirSync(berth.dir).filter((name) => name.startsWith("m-Q8_0-"));
  expect(parts).toHaveLength(3);
  for (const name of parts) host.add(`org/parts/Q8_0/${name}`, readFileSync(join(berth.dir, name)));
  expect(findCondition(await berth.place("parts", { source: "hf://org/parts:Q2_K" }), "Ready").message).toBe(
    "org/parts has no Q2_K file. It has m-Q8_0.",
  );
  await berth.edit("parts", { source: "hf://org/parts:q8_0" });
  expect(await berth.ask("parts")).toBe(expected);
});

describe("with a budget of two and a half models", () => {
  const small = new Berth();
  const root = join(small.stateDir, "nodes/node-1/downloads/default");
  const stored = () =>
    readdirSync(root)
      .map((entry) => entry.split(".")[0])
      .sort();
  const ready = async (name) => findCondition(await small.get(name), "Ready");
  const fetches = (name) => host.requests.filter(({ path, range }) => path === `/${name}.gguf` && !range).length;
  const place = (name) => small.place(name, { source: `${host.storeUrl}/${name}.gguf` });
  const remove = async (name) => {
    await small.remove(name);
    const desired = join(small.stateDir, "nodes/node-1/desired.json");
    await expect.poll(() => readFileSync(desired, "utf8")).not.toContain(`/${name}.gguf`);
  };

  beforeAll(async () => {
    for (const name of ["one", "two", "three", "four"]) host.add(`${name}.gguf`, data);
    const flags = ["--device-memory", "160Mi", "--allow-host", new URL(host.storeUrl).host];
    await small.start([...flags, "--download-cache", String(Math.round(2.5 * data.length))], env);
  });
  afterAll(() => small.dispose());

  test("a model that is deleted and applied again is not fetched again", async () => {
    await Promise.all([place("one"), place("two")]);
    await remove("one");
    await place("one");
    expect(await small.ask("one")).toBe(expected);
    expect(fetches("one")).toBe(1);
  });

  test("the download unused longest makes way, also after a restart", async () => {
    await remove("two");
    await remove("one");
    await small.restart("node-1");
    expect(stored()).toEqual(["one", "two"]);
    await place("three");
    expect(stored()).toEqual(["one", "three"]);
  });

  test("a download with no room is refused unfetched, and starts when a placement is deleted", async () => {
    await place("one");
    await small.edit("one", { residency: "Suspended" });
    await place("four");
    const refusal = await ready("four");
    expect(refusal.reason).toBe("DownloadFailed");
    expect(refusal.message).toMatch(/needs 7 MiB, and downloads in use take 14 MiB .* --download-cache to 2\dMi/);
    await expect(small.ask("four")).rejects.toThrow(/--download-cache/);
    expect([stored(), fetches("four")]).toEqual([["one", "three"], 0]);

    await remove("three");
    await expect.poll(async () => (await ready("four")).status).toBe("True");
    expect(await small.ask("four")).toBe(expected);
    expect(stored()).toEqual(["four", "one"]);
  });

  test("a deleted model's download stays until its last answer has ended", async () => {
    const answer = small.stream("four", { max_tokens: 1000 });
    await answer.begun;
    const { pid } = small.engines().find(({ model }) => model === "four");
    process.kill(pid, "SIGSTOP");
    await remove("four");
    await place("two");
    expect([stored(), (await ready("two")).reason]).toEqual([["four", "one"], "DownloadFailed"]);
    process.kill(pid, "SIGCONT");
    expect((await answer.done).finishReason).toBe("length");
    await expect.poll(stored).toEqual(["one", "two"]);
  });
});

test("downloads survive a restart of the agent, with no network", async () => {
  host.close();
  await berth.restart("node-1");
  expect(await berth.ask("gated")).toBe(expected);
  await berth.remove("cut");
  expect(existsSync(join(folderOf("cut"), "model.gguf"))).toBe(true);
});
