import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { findOnPath } from "../../runtime/programs.ts";
import { fetchMicromamba } from "./micromamba.ts";

export interface Package {
  program: string;
  /** What to ask conda-forge for. Each gets a prefix of its own, since their libraries can clash. */
  spec: string;
  installOptions?: string[];
}

export const PACKAGES = {
  etcd: { program: "etcd", spec: "etcd=3" },
  apiServer: { program: "kube-apiserver", spec: "kubernetes-server=1.34" },
  kubectl: { program: "kubectl", spec: "kubernetes-client=1.34" },
  llamaServer: { program: "llama-server", spec: "llama.cpp=9222" },
} satisfies Record<string, Package>;

export const cacheDir = (): string => resolve(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "berth");

/** The program from PATH, or else from the cache. */
export async function provide(wanted: Package, signal: AbortSignal): Promise<string> {
  return findOnPath(wanted.program) ?? join(await install(wanted, signal), "bin", wanted.program);
}

/** Installs a package into the cache unless it is there, and returns its prefix. */
export async function install({ program, spec, installOptions = [] }: Package, signal: AbortSignal): Promise<string> {
  const prefix = join(cacheDir(), spec.replace(/[^\w.]+/g, "-"));
  // An install that was interrupted has no marker, and is done again.
  const marker = join(prefix, ".complete");
  if (existsSync(marker)) return prefix;

  console.error(`Installing ${program} from conda-forge into ${prefix}. This happens once.`);
  const micromamba = findOnPath("micromamba") ?? join(cacheDir(), "micromamba");
  if (!existsSync(micromamba)) await fetchMicromamba(micromamba, signal);
  await rm(prefix, { recursive: true, force: true });
  const options = [
    "--yes",
    "--root-prefix",
    join(cacheDir(), "packages"),
    "--override-channels",
    "--channel",
    "conda-forge",
  ];
  // On a terminal, micromamba's own progress bars show.
  const progress = process.stderr.isTTY ? [] : ["--quiet"];
  const installer = spawn(
    micromamba,
    ["create", "--prefix", prefix, ...options, ...progress, ...installOptions, spec],
    { stdio: ["ignore", 2, 2], signal },
  );
  const [code] = (await once(installer, "exit")) as [number | null];
  if (code !== 0)
    throw new Error(`micromamba could not install ${spec}. Check the network, or put ${program} on PATH.`);
  await writeFile(marker, "");
  return prefix;
}
