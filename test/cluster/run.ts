// Builds the images, makes a three-node cluster, and runs this folder's tests on it: on kind where Docker runs, and
// otherwise on real kubelets in namespaces of this machine. Arguments go to vitest.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { install, PACKAGES } from "../../src/cli/up/toolbox.ts";
import { findOnPath } from "../../src/runtime/programs.ts";
import { ENGINE_IMAGE, IMAGE } from "../support/release.ts";
import { inRepo, tool } from "../support/programs.ts";

const VITEST = ["npx", "vitest", "run", "--project", "cluster", "--reporter", "verbose", ...process.argv.slice(2)];
const scratch = mkdtempSync(join(tmpdir(), "berth-cluster-"));
const env = { ...process.env };

function run(program, ...args) {
  const { status } = spawnSync(program, args, { cwd: inRepo(""), env, stdio: "inherit" });
  if (status !== 0) throw new Error(`${[program, ...args].join(" ")} failed.`);
}

const addToPath = (dir) => (env.PATH = dir + delimiter + env.PATH);
const addPackage = async (wanted) => addToPath(join(await install(wanted, new AbortController().signal), "bin"));

function buildImages(builder, ...options) {
  Object.assign(env, { BUILDER: builder, IMAGE });
  run("npm", "run", "-s", "image", "--", ...options);
  const context = "test/stand-ins/engine-image";
  run(
    builder,
    "build",
    "--file",
    `${context}/Containerfile`,
    "--build-arg",
    `BERTH_IMAGE=${IMAGE}`,
    "--tag",
    ENGINE_IMAGE,
    context,
  );
}

async function onKind() {
  addToPath(dirname(await tool("kind")));
  if (execFileSync("kind", ["get", "clusters"], { env, encoding: "utf8" }).split("\n").includes("berth"))
    throw new Error(
      "The kind cluster berth exists, and the tests would end by deleting it. Run `kind/berth down` first.",
    );
  buildImages("docker");
  env.KUBECONFIG = join(scratch, "kubeconfig");
  try {
    run("kind/berth", "create", IMAGE, ENGINE_IMAGE);
    const network = JSON.parse(execFileSync("docker", ["network", "inspect", "kind"], { encoding: "utf8" }));
    const host = network[0].IPAM.Config.find(({ Gateway = "" }) => Gateway.includes(".")).Gateway;
    if (
      !Object.values(networkInterfaces())
        .flat()
        .some(({ address }) => address === host)
    )
      throw new Error(
        "Pods must reach this machine, as they do under Docker Engine on Linux, and not rootless or Desktop.",
      );
    Object.assign(env, { BERTH_CLUSTER: "kind", BERTH_URL: "http://127.0.0.1:8420", BERTH_HOST: host });
    run(...VITEST);
  } finally {
    run("kind/berth", "down");
  }
}

async function onKubelets() {
  if (process.getuid() !== 0 || !findOnPath("apt-get"))
    throw new Error("The cluster tests need a running Docker, or else root on Debian.");
  const programs = {
    containerd: "containerd",
    runc: "runc",
    buildah: "buildah",
    debootstrap: "debootstrap",
    ip: "iproute2",
    iptables: "iptables",
    gcc: "build-essential",
  };
  const missing = Object.entries(programs).flatMap(([program, name]) => (findOnPath(program) ? [] : [name]));
  if (!existsSync("/usr/lib/cni/portmap")) missing.push("containernetworking-plugins");
  env.DEBIAN_FRONTEND = "noninteractive";
  run("apt-get", "update", "-qq");
  if (missing.length > 0) run("apt-get", "install", "-y", "-qq", ...missing);
  await addPackage(PACKAGES.etcd);
  await addPackage(PACKAGES.apiServer);
  addToPath(dirname(await tool("coredns")));

  // A store of its own, which goes with the scratch folder.
  env.CONTAINERS_STORAGE_CONF = join(scratch, "storage.conf");
  const store = `[storage]\ndriver = "vfs"\ngraphroot = "${scratch}/images"\nrunroot = "${scratch}/run"\n`;
  writeFileSync(env.CONTAINERS_STORAGE_CONF, store);
  env.BUILDAH_ISOLATION = "chroot";
  run("test/support/base-images");
  buildImages("buildah", "--build-arg=BASE_IMAGE=localhost/base-debian", "--build-arg=NODE_IMAGE=localhost/base-node");
  const archives = [IMAGE, ENGINE_IMAGE].map((image, index) => {
    run("buildah", "push", "-q", image, `docker-archive:${scratch}/${index}.tar:${image}`);
    return `${scratch}/${index}.tar`;
  });
  Object.assign(env, { BERTH_CLUSTER: "kubelets", BERTH_URL: "http://10.200.0.11:30420", BERTH_HOST: "10.200.0.1" });
  run("test/support/real-cluster", "3", ...archives, "--", ...VITEST);
}

try {
  await addPackage(PACKAGES.kubectl);
  addToPath(dirname(await tool("helm")));
  await (spawnSync("docker", ["info"], { stdio: "ignore" }).status === 0 ? onKind() : onKubelets());
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
