import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { explainNoGpu } from "./diagnose.ts";
import { readHostGpus } from "./host-gpus.ts";
import { takeInventory } from "./inventory.ts";

const host = (vendorId, driver, renderNodes = []) => ({ cards: [{ vendorId, driver }], renderNodes });
const nvidia = (driver) => host("0x10de", driver);
const amd = (driver, renderNodes) => host("0x1002", driver, renderNodes);
const renderNode = (isUsable) => [{ path: "/dev/dri/renderD128", group: 993, isUsable }];

test.each([
  ["nvidia", amd("amdgpu"), "missing", "NoGpu", /no NVIDIA card/],
  ["nvidia", nvidia(undefined), "missing", "DriverMissing", /has no kernel driver/],
  ["nvidia", nvidia("nouveau"), { failure: "Driver Not Loaded" }, "DriverMissing", /bound to nouveau/],
  ["nvidia", nvidia("nvidia"), "missing", "RuntimeMissing", /Container Toolkit/],
  ["nvidia", nvidia("nvidia"), { failure: "version mismatch" }, "DriverFailed", /version mismatch/],
  ["nvidia", nvidia("nvidia"), { gpus: 0 }, "NoAccess", /NVIDIA_VISIBLE_DEVICES/],
  ["nvidia", { cards: [], renderNodes: [] }, { gpus: 1 }, "EngineLacksBackend", /CUDA build/],
  ["amd", amd("vfio-pci"), "missing", "DriverMissing", /bound to vfio-pci.*amdgpu/],
  ["amd", amd("amdgpu"), "missing", "NoAccess", /privileged/],
  ["amd", amd("amdgpu", renderNode(false)), "missing", "NoAccess", /group 993/],
  ["amd", amd("amdgpu", renderNode(true)), "missing", "EngineLacksBackend", /Vulkan build/],
])("%s with %j and NVML %j: %s", (vendor, gpus, nvml, reason, message) => {
  expect(explainNoGpu(vendor, gpus, nvml)).toEqual({ reason, message: expect.stringMatching(message) });
});

test("a pool for one vendor does not make do with another's graphics", async () => {
  const listed = (...names) => ({
    listDevices: async () =>
      names.map((description, index) => ({ name: `Vulkan${index}`, description, totalBytes: 1 })),
  });
  const [intel, radeon] = ["Intel(R) UHD Graphics 770", "AMD Radeon RX 7900 XTX (RADV NAVI31)"];
  expect(await takeInventory(listed(intel), { gpu: "amd" })).toMatchObject({ devices: [], fault: {} });
  expect((await takeInventory(listed(intel, radeon), { gpu: "amd" })).devices).toMatchObject([{ id: "Vulkan1" }]);
});

test("a card's audio function is not taken for a card", async () => {
  const root = mkdtempSync(join(tmpdir(), "berth-test-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const [slot, pciClass, driver] of [
    ["01:00.0", "0x030200", "nvidia"],
    ["01:00.1", "0x040300", "snd_hda_intel"],
    ["02:00.0", "0x120000"],
  ]) {
    const dir = join(root, "sys/bus/pci/devices", `0000:${slot}`);
    mkdirSync(dir, { recursive: true });
    writeFileSync(join(dir, "class"), `${pciClass}\n`);
    writeFileSync(join(dir, "vendor"), "0x10de\n");
    if (driver) symlinkSync(`../../drivers/${driver}`, join(dir, "driver"));
  }
  expect(await readHostGpus(root)).toEqual({
    cards: [{ vendorId: "0x10de", driver: "nvidia" }, { vendorId: "0x10de" }],
    renderNodes: [],
  });
});
