import { dirname } from "node:path";
import { findCondition } from "../../api/conditions.ts";
import type { GpuNode } from "../../api/gpu-node.ts";
import { formatList } from "../../api/units.ts";

export interface Connection {
  url: string;
  token: string;
  kubeconfig: string;
}

export interface Welcome {
  connection: Connection;
  connectionFile: string;
  /** Set if kubectl is not on PATH. */
  kubectl?: string;
  nodes: readonly GpuNode[];
  models: readonly string[];
  modelFolders: readonly string[];
}

const quote = (text: string): string => (/^[\w./:=-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);

/** What a new user needs next. The token is shown only on a terminal, since other output ends up in logs. */
export function welcomeText(
  { connection, connectionFile, kubectl, nodes, models, modelFolders }: Welcome,
  showToken: boolean,
): string {
  const { url, kubeconfig } = connection;
  const token = showToken ? connection.token : "TOKEN";
  const nodeLines = nodes.map((node) => {
    const { devices = "", memory = "" } = node.status?.summary ?? {};
    return `  ${node.metadata.name.padEnd(10)}${devices}, ${memory} ${findCondition(node, "Degraded")?.message ?? ""}`.trimEnd();
  });
  const mcpEntry = {
    mcpServers: { berth: { type: "http", url: `${url}/mcp`, headers: { Authorization: `Bearer ${token}` } } },
  };
  return [
    `\nBerth is serving at ${url}. Ctrl-C stops it.\n`,
    ...nodeLines,
    `  models    ${formatList(models) || "none yet"}`,
    `  folders   ${formatList(modelFolders)}`,
    `  token     in ${connectionFile}`,
    "\nkubectl:",
    `  export KUBECONFIG=${quote(kubeconfig)}${kubectl ? ` PATH=${quote(dirname(kubectl))}:"$PATH"` : ""}`,
    "  kubectl get modelplacements,gpunodes,gputasks",
    "\nAn OpenAI client:",
    `  export OPENAI_BASE_URL=${url}/v1 OPENAI_API_KEY=${token}`,
    "\nAn MCP client:",
    `  ${JSON.stringify(mcpEntry)}\n`,
  ].join("\n");
}
