import { access, constants, readdir, readFile, readlink, stat } from "node:fs/promises";
import { basename, join } from "node:path";

/** What Linux shows of the graphics hardware. A container sees the host's PCI devices, and only its own /dev. */
export interface HostGpus {
  cards: { vendorId: string; driver?: string }[];
  renderNodes: { path: string; group: number; isUsable: boolean }[];
}

/** PCI class 03 is the display controllers, which includes cards with no outputs. */
const DISPLAY_CLASS = "0x03";

const entriesOf = async (dir: string): Promise<string[]> =>
  (await readdir(dir).catch(() => [])).map((name) => join(dir, name));

export async function readHostGpus(root = "/"): Promise<HostGpus> {
  const readCard = async (device: string): Promise<HostGpus["cards"]> => {
    const read = (file: string): Promise<string> => readFile(join(device, file), "utf8").catch(() => "");
    if (!(await read("class")).startsWith(DISPLAY_CLASS)) return [];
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
  const [devices, nodes] = await Promise.all([
    entriesOf(join(root, "sys/bus/pci/devices")),
    entriesOf(join(root, "dev/dri")),
  ]);
  return {
    cards: (await Promise.all(devices.map(readCard))).flat(),
    renderNodes: await Promise.all(nodes.filter((path) => basename(path).startsWith("renderD")).map(readRenderNode)),
  };
}
