import { access, constants, readdir, readFile, readlink, stat } from "node:fs/promises";
import { basename, join } from "node:path";

/** What Linux shows of the graphics hardware. A container sees the host's PCI devices, and only its own /dev. */
export interface HostGpus {
  cards: { vendorId: string; driver?: string }[];
  /** With /dev/kfd, which ROCm needs too. */
  renderNodes: { path: string; group: number; isUsable: boolean }[];
}

/** PCI's display controllers, with or without outputs, and its accelerators, such as AMD's Instinct MI300. */
const GPU_CLASS = /^0x(03|12)/;

const entriesOf = async (dir: string): Promise<string[]> =>
  (await readdir(dir).catch(() => [])).map((name) => join(dir, name));

export async function readHostGpus(root = "/"): Promise<HostGpus> {
  const readCard = async (device: string): Promise<HostGpus["cards"]> => {
    const read = (file: string): Promise<string> => readFile(join(device, file), "utf8").catch(() => "");
    if (!GPU_CLASS.test(await read("class"))) return [];
    const driver = await readlink(join(device, "driver")).then(basename, () => undefined);
    return [{ vendorId: (await read("vendor")).trim(), driver }];
  };
  const readRenderNode = async (path: string): Promise<HostGpus["renderNodes"][number]> => ({
    path,
    group: (await stat(path)).gid,
    isUsable: await access(path, constants.R_OK | constants.W_OK).then(
      () => true,
      () => false,
    ),
  });
  const devices = await entriesOf(join(root, "sys/bus/pci/devices"));
  const nodes = [...(await entriesOf(join(root, "dev/dri"))), ...(await entriesOf(join(root, "dev")))];
  return {
    cards: (await Promise.all(devices.map(readCard))).flat(),
    renderNodes: await Promise.all(nodes.filter((path) => /^(renderD|kfd$)/.test(basename(path))).map(readRenderNode)),
  };
}
