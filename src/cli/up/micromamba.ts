import { hash } from "node:crypto";
import { mkdir, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { EnvHttpProxyAgent, fetch } from "undici";
import { messageOf } from "../../api/errors.ts";

const RELEASE = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0";

const PLATFORMS: Record<string, string> = {
  "linux-x64": "linux-64",
  "linux-arm64": "linux-aarch64",
  "darwin-x64": "osx-64",
  "darwin-arm64": "osx-arm64",
};

/** Puts micromamba at `path`, from its makers' release, if it has the hash that they publish. */
export async function fetchMicromamba(path: string, signal: AbortSignal, release = RELEASE): Promise<void> {
  const download = async (url: string): Promise<Buffer> => {
    const response = await fetch(url, { signal, dispatcher: new EnvHttpProxyAgent() });
    if (!response.ok) throw new Error(`${url} answers ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  };
  try {
    const platform = PLATFORMS[`${process.platform}-${process.arch}`];
    if (!platform) throw new Error("it has no release for this platform");
    const url = `${release}/micromamba-${platform}`;
    const [program, published] = await Promise.all([download(url), download(`${url}.sha256`)]);
    if (hash("sha256", program) !== published.toString().slice(0, 64)) throw new Error("its hash is wrong");
    await mkdir(dirname(path), { recursive: true });
    await writeFile(`${path}.${process.pid}`, program, { mode: 0o755 });
    await rename(`${path}.${process.pid}`, path);
  } catch (error) {
    const advice = "Install micromamba, or put etcd, kube-apiserver, kubectl and llama-server on PATH.";
    throw new Error(`micromamba could not be fetched (${messageOf(error)}). ${advice}`, { cause: error });
  }
}
