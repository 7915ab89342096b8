import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { cacheDir, install, PACKAGES, provide } from "../../src/cli/up/toolbox.ts";
import { findIn, findOnPath } from "../../src/runtime/programs.ts";

const forever = new AbortController().signal;

export const inRepo = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

export const kubectlProgram = () => provide(PACKAGES.kubectl, forever);

const TOOLS = {
  helm: "kubernetes-helm=4",
  kind: "kubernetes-kind=0.31",
  coredns: "coredns=1",
  actionlint: "actionlint=1",
  shellcheck: "shellcheck=0.11",
};

export const tool = (program) => provide({ program, spec: TOOLS[program] }, forever);

/** A program from PATH or the cache. It installs nothing. */
export function programAtHand(program) {
  const prefixes = existsSync(cacheDir()) ? readdirSync(cacheDir()).map((name) => join(cacheDir(), name)) : [];
  const dirs = prefixes.filter((prefix) => existsSync(join(prefix, ".complete"))).map((prefix) => join(prefix, "bin"));
  const path = findOnPath(program) ?? findIn(dirs, program);
  if (!path) throw new Error(`${program} is neither on PATH nor in ${cacheDir()}, and nothing is installed offline.`);
  return path;
}

/** The folder of the llama-server that `berth up` would choose. */
export const defaultLlama = async () => dirname(await provide(PACKAGES.llamaServer, forever));

export const hasDebianLlama = () => existsSync(join(cacheDir(), "debian-llama-cpp", ".complete"));

/** Why Debian's build cannot be had here, if it cannot. */
export const debianLlamaMissing =
  !hasDebianLlama() &&
  !(
    process.arch === "x64" &&
    findOnPath("apt-get") &&
    findOnPath("patchelf") &&
    existsSync("/usr/share/keyrings/debian-archive-keyring.gpg")
  )
    ? "Debian's llama.cpp needs an x86-64 Debian machine with patchelf"
    : undefined;

/** The folder of Debian's build, which is newer than conda-forge's and has other flags. */
export function debianLlama() {
  const dir = join(cacheDir(), "debian-llama-cpp");
  if (!hasDebianLlama()) {
    execFileSync(inRepo("test/support/debian-llama-cpp"), [dir], { stdio: ["ignore", 2, 2] });
    writeFileSync(join(dir, ".complete"), "");
  }
  return join(dir, "bin");
}

export const ollamaProgram = () => provide({ program: "ollama", spec: "ollama=0.24=cpu*" }, forever);

const NVIDIA_HEADERS = {
  "nvml.h": "cuda-nvml-dev=13",
  "cuda.h": `cuda-cudart-dev_linux-${process.arch === "x64" ? "64" : "aarch64"}=13`,
};

/** The folder of one of NVIDIA's own headers. */
export async function nvidiaHeaderDir(header) {
  const prefix = await install(
    { program: header, spec: NVIDIA_HEADERS[header], installOptions: ["--no-deps"] },
    forever,
  );
  return join(prefix, "targets", process.arch === "x64" ? "x86_64-linux" : "sbsa-linux", "include");
}
