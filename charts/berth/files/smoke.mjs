// `helm test`: a stranger is refused, and a viewer reaches every node's agent through the gateway. It loads no model.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const url = new URL("/mcp", process.env.BERTH_URL);
const token = readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/token", "utf8");

async function check() {
  assert.equal((await fetch(url)).status, 401, "A request with no token must be refused.");
  const client = new Client({ name: "helm-test", version: "1" });
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
  const call = async (name) => {
    const { isError, content, structuredContent } = await client.callTool({ name });
    assert(!isError, content[0].text);
    return structuredContent;
  };

  const [{ nodes, unreachable }, { unhealthy }] = [await call("get_cluster_details"), await call("get_status")];
  assert(nodes.length > 0, "There is no GpuNode. Does any node match a pool's nodeSelector?");
  const troubles = unhealthy.filter(({ kind }) => kind === "GpuNode").map(({ name, message }) => `${name}: ${message}`);
  assert(
    nodes.every(({ ready }) => ready),
    `Not every node is ready. ${troubles.join(" ")}`,
  );
  assert(unreachable.length === 0, `The gateway cannot reach the agent of ${unreachable.join(", ")}.`);
  return `The gateway reaches all ${nodes.length} nodes.`;
}

// Straight after an install, the programs are still finding each other.
for (const deadline = Date.now() + 60_000; Date.now() < deadline; await sleep(2000)) {
  try {
    console.log(await check());
    process.exit(0);
  } catch (error) {
    console.log(error.message, error.cause?.message ?? "");
  }
}
process.exit(1);
