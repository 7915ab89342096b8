import { mkdir, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { ModelFolders } from "../../agent/models/folders.ts";
import { findCondition } from "../../api/conditions.ts";
import { GPU_NODES, type GpuNode } from "../../api/gpu-node.ts";
import { MODEL_PLACEMENTS } from "../../api/model-placement.ts";
import { keyOf } from "../../api/resource.ts";
import { KubeClient } from "../../kube/client.ts";
import { applyFolderChanges, planFolderChanges } from "../../operator/folder-placements.ts";
import { Children } from "../../runtime/children.ts";
import { writeAtomically } from "../../runtime/stored.ts";
import { untilAborted } from "../../runtime/time.ts";
import { BERTH } from "../lifetime.ts";
import { nodeNames, prepareBerth } from "./berth-parts.ts";
import { kubeconfigPath, prepareControlPlane } from "./control-plane.ts";
import { installResources, removeOtherNodes } from "./install.ts";
import type { UpOptions } from "./options.ts";
import { freePort, isPortFree, LOOPBACK } from "../../runtime/ports.ts";
import { openState } from "./state.ts";
import { Supervisor, type Part } from "./supervisor.ts";
import { PACKAGES, provide } from "./toolbox.ts";
import { findIn, findOnPath } from "../../runtime/programs.ts";
import { welcomeText } from "./welcome.ts";

type Programs = Record<keyof typeof PACKAGES, string>;

/** Runs the whole product on this machine until the signal aborts. */
export async function up(given: UpOptions, signal: AbortSignal): Promise<void> {
  const { stateDir } = given;
  await mkdir(stateDir, { recursive: true, mode: 0o700 });
  const supervisor = new Supervisor(await Children.open(stateDir, BERTH), stateDir, signal);
  const connectionFile = join(stateDir, "connection.json");
  await rm(connectionFile, { force: true });
  try {
    const options = await checkOptions(given);
    await start(options, await findPrograms(options, signal), supervisor, connectionFile);
    await untilAborted(signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await rm(connectionFile, { force: true });
    await supervisor.stop();
  }
}

async function checkOptions(options: UpOptions): Promise<UpOptions> {
  for (const dir of options.modelsDir ?? []) {
    if (!(await stat(dir).catch(() => undefined))?.isDirectory())
      throw new Error(`--models-dir ${dir} is not a folder.`);
  }
  const ownFolder = join(options.stateDir, "models");
  if (!options.modelsDir) await mkdir(ownFolder, { recursive: true });
  const port = options.port || (await freePort());
  if (!(await isPortFree(port))) throw new Error(`Port ${port} is in use or reserved. Choose another with --port.`);
  return { ...options, port, modelsDir: options.modelsDir ?? [ownFolder] };
}

async function findPrograms({ llamaCpp }: UpOptions, signal: AbortSignal): Promise<Programs> {
  const chosen = llamaCpp && findIn([llamaCpp, join(llamaCpp, "bin")], PACKAGES.llamaServer.program);
  if (llamaCpp && !chosen) throw new Error(`--llama-cpp ${llamaCpp} is not a folder with an executable llama-server.`);
  return {
    etcd: await provide(PACKAGES.etcd, signal),
    apiServer: await provide(PACKAGES.apiServer, signal),
    kubectl: await provide(PACKAGES.kubectl, signal),
    llamaServer: chosen ?? (await provide(PACKAGES.llamaServer, signal)),
  };
}

async function start(
  options: UpOptions,
  programs: Programs,
  supervisor: Supervisor,
  connectionFile: string,
): Promise<void> {
  const { stateDir, modelsDir: modelFolders = [] } = options;
  console.error("Starting Berth…");
  const state = await openState(stateDir);
  supervisor.start(await prepareControlPlane(stateDir, state, programs));
  const parts = await prepareBerth(options, state, programs.llamaServer);
  const kubeconfig = kubeconfigPath(stateDir, "admin");
  const kube = new KubeClient(kubeconfig);
  await supervisor.waitFor("kube-apiserver", () => kube.ping("/readyz"));
  await installResources(kube, state.authority);
  await supervisor.waitFor("Berth's resource definitions", () =>
    Promise.all([kube.list(MODEL_PLACEMENTS), kube.list(GPU_NODES)]).then(() => true),
  );

  await removeOtherNodes(kube, nodeNames(options));
  supervisor.start(parts);
  const { items: placed } = await kube.list(MODEL_PLACEMENTS, { namespace: "default" });
  await applyFolderChanges(kube, "default", planFolderChanges(await new ModelFolders(modelFolders).paths(), placed));
  const url = `http://${LOOPBACK}:${options.port}`;
  await supervisor.waitFor("the gateway", async () => (await fetch(`${url}/readyz`)).ok);
  await supervisor.waitFor("the agents", async () => {
    const { items } = await kube.list(GPU_NODES);
    return nodeNames(options).every((name) =>
      items.some((node) => node.metadata.name === name && isServing(node, parts)),
    );
  });

  supervisor.markServing();
  const connection = { url, token: state.tokens.admin, kubeconfig };
  const nodes = (await kube.list(GPU_NODES)).items;
  const models = (await kube.list(MODEL_PLACEMENTS)).items.map(({ metadata }) =>
    keyOf(metadata).replace(/^default\//, ""),
  );
  const kubectl = findOnPath("kubectl") ? undefined : programs.kubectl;
  await writeAtomically(connectionFile, `${JSON.stringify(connection, null, 2)}\n`);
  console.log(welcomeText({ connection, connectionFile, kubectl, nodes, models, modelFolders }, process.stdout.isTTY));
}

/** A status from the last run says Ready too, but has that run's address. */
function isServing(node: GpuNode, parts: readonly Part[]): boolean {
  const address = parts.find(({ name }) => name === node.metadata.name)?.address;
  return node.status?.endpoints?.control === address && findCondition(node, "Ready")?.status === "True";
}
