import { Command, Option } from "commander";
import { messageOf } from "../api/errors.ts";
import { API_VERSION } from "../api/resource.ts";
import type { KubeClient } from "../kube/client.ts";
import { CALLER_ROLES } from "../kube/rbac.ts";
import type { KeyRequest } from "./keys.ts";
import { agentAddress, berthNamespace, kubeconfig, lifetime, lifetimeOption, shortName } from "./options.ts";
import { formatTable } from "./table.ts";

// These act through the API server, with the rights of whoever runs them.

interface WithKubeconfig {
  kubeconfig?: string;
}

async function connect(options: WithKubeconfig): Promise<KubeClient> {
  const { KubeClient, KubeError } = await import("../kube/client.ts");
  const kube = new KubeClient(options.kubeconfig);
  await kube.ping(`/apis/${API_VERSION}`).catch((error: unknown) => {
    const isAbsent = error instanceof KubeError && error.status === 404;
    const cause = isAbsent ? "The cluster has no Berth" : `No cluster answers (${messageOf(error)})`;
    throw new Error(`${cause}. Name the right kubeconfig with --kubeconfig or $KUBECONFIG.`);
  });
  return kube;
}

export function keysCommand(): Command {
  const keys = new Command("keys").description("manage API keys for the gateway");
  const subcommand = (name: string, description: string): Command =>
    keys.command(name).description(description).addOption(kubeconfig());

  subcommand("create", "make a key, and print it once")
    .argument("<name>", "what the key is for, such as open-webui", shortName)
    .addOption(
      new Option("--role <role>", "what it may do; none leaves that to your own bindings")
        .choices([...Object.keys(CALLER_ROLES), "none"])
        .default("user"),
    )
    .option("-n, --namespace <name>", "where it has the role, and looks up model names first", shortName, "default")
    .option("-A, --all-namespaces", "give it the role in every namespace, and on nodes")
    .option("--expires <duration>", "how long it works, such as 12h or 90d (default: for ever)", lifetime)
    .action(async (name: string, options: WithKubeconfig & KeyRequest) => {
      const { createKey } = await import("./keys.ts");
      const { key, user } = await createKey(await connect(options), name, options);
      const scope = options.allNamespaces ? "all namespaces" : options.namespace;
      const rights = options.role === "none" ? "no role" : `the role ${options.role} in ${scope}`;
      console.error(`The user ${user} has ${rights}. Only the hash of its key is stored, so copy it now:`);
      console.log(key);
    });

  subcommand("list", "list the keys, with their roles")
    .option("--json", "print JSON")
    .action(async (options: WithKubeconfig & { json?: boolean }) => {
      const { listKeys } = await import("./keys.ts");
      const listed = await listKeys(await connect(options));
      const rows = listed.map(({ name, user, roles, createdAt, expiresAt }) => [
        name,
        user,
        roles ? roles.join(", ") || "none" : "(you may not list bindings)",
        createdAt,
        expiresAt ?? "never",
      ]);
      console.log(
        options.json
          ? JSON.stringify(listed, null, 2)
          : formatTable([["NAME", "USER", "ROLE", "CREATED", "EXPIRES"], ...rows]),
      );
    });

  subcommand("revoke", "end a key at once")
    .argument("<name>")
    .action(async (name: string, options: WithKubeconfig) => {
      const { revokeKey } = await import("./keys.ts");
      await revokeKey(await connect(options), name);
      console.error(`The key ${name} is revoked.`);
    });
  return keys;
}

export const inviteCommand = (): Command =>
  new Command("invite")
    .description("let a machine outside the cluster join, and print the command to run on it")
    .argument("<name>", "the name of its GpuNode", shortName)
    .requiredOption("--address <host[:port]>", "where pods reach it, on that port (8423) and the next", agentAddress)
    .addOption(lifetimeOption("--expires", "how long the invitation stays open", "1h"))
    .addOption(berthNamespace())
    .addOption(kubeconfig())
    .action(async (name: string, options: WithKubeconfig & { address: string; expires: number; namespace: string }) => {
      const { invite } = await import("./invite.ts");
      const invitation = await invite(await connect(options), name, options);
      console.error(`Run this on ${options.address}. It works once:`);
      console.log(`berth agent --join ${invitation}`);
    });
