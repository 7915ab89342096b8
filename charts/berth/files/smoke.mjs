// `helm test`: a stranger is refused, and a viewer reaches every node's agent through the gateway. It loads no model.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const url = new URL("/mcp", process.env.BERTH_URL);
assert.equal((await fetch(url)).status, 401, "A request with no token must be refused.");

const token = readFileSync("/var/run/secrets/kubernetes.io/serviceaccount/token", "utf8");
const client = new Client({ name: "helm-test", version: "1" });
const requestInit = { headers: { authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
async function call(name) {
  const { isError, content, structuredContent } = await client.callTool({ name });
  assert(!isError, content[0].text);
  return structuredContent;
}

const [{ nodes, unreachable }, { unhealthy }] = [await call("get_cluster_details"), await call("get_status")];
for (const { kind, name, message } of unhealthy) console.log(`${kind} ${name}: ${message}`);
assert(nodes.length > 0, "There is no GpuNode. Does any node match a pool's nodeSelector?");
const notReady = nodes.filter(({ ready }) => !ready).map(({ name }) => name);
assert(notReady.length === 0, `Not ready: ${notReady.join(", ")}.`);
assert(unreachable.length === 0, `The gateway cannot reach the agent of ${unreachable.join(", ")}.`);
console.log(`The gateway reaches all ${nodes.length} nodes.`);
await client.close();
