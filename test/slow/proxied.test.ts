import { once } from "node:events";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { freePort } from "../../src/runtime/ports.ts";
import { Berth } from "../support/berth.ts";
import { until } from "../support/processes.ts";

const berth = new Berth();
const PUBLIC_HOST = "models.example.com";

/** Sends each request to the next of the gateways, under the public name. */
async function startProxy(...gateways) {
  const statuses = [];
  const server = createServer((incoming, outgoing) => {
    const headers = { ...incoming.headers, host: PUBLIC_HOST, "x-forwarded-proto": "https" };
    gateways.push(gateways.shift());
    const upstream = request(
      gateways[0] + incoming.url,
      { method: incoming.method, headers, agent: false },
      (response) => {
        statuses.push(response.statusCode);
        pipeline(response, outgoing.writeHead(response.statusCode, response.headers), () => undefined);
      },
    );
    pipeline(incoming, upstream, () => undefined);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, statuses };
}

beforeAll(async () => {
  berth.generate("one", "tiny", 1);
  berth.generate("two", "tiny", 2);
  await berth.start(["--device-memory", "160Mi", "--allow-origin", `https://${PUBLIC_HOST}`]);
  await Promise.all([berth.settled("one"), berth.settled("two")]);
});
afterAll(() => berth.dispose());

test("an MCP client goes on working across two replicas and a restart, and both see the same models loaded", async () => {
  const [port, tls] = [await freePort(), join(berth.stateDir, "tls/gateway.berth")];
  berth.spawn(
    "gateway",
    `--port=${port}`,
    `--tls-dir=${tls}`,
    `--kubeconfig=${berth.stateDir}/kube/gateway.kubeconfig`,
  );
  await until("the second gateway", async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).ok);
  const proxy = await startProxy(berth.url, `http://127.0.0.1:${port}`);
  const { call } = await berth.mcp(berth.token, `${proxy.url}/mcp`);
  const resident = async () => (await call("get_status")).resident.map(({ model }) => model);

  await call("switch_model", { model: "one" });
  expect([await resident(), await resident()]).toEqual([["one"], ["one"]]);
  await berth.restart("gateway");
  await call("switch_model", { model: "two" });
  expect([await resident(), await resident()]).toEqual([["two"], ["two"]]);
});

test.each(["/mcp", "/mcp/"])(
  "behind a proxy with a public name, %s works with no redirect, for its own origin only",
  async (path) => {
    const proxy = await startProxy(berth.url);
    const from = (origin) => berth.mcp(berth.token, proxy.url + path, { origin });
    expect((await (await from(`https://${PUBLIC_HOST}`)).call("list_models")).models).toHaveLength(2);
    expect(proxy.statuses.filter((status) => status >= 300 && status < 400)).toEqual([]);
    await expect(from(`https://elsewhere.example`)).rejects.toMatchObject({ code: 403 });
    await expect.poll(() => berth.log("gateway")).toMatch(/elsewhere\.example.*--allow-origin/);
  },
);
