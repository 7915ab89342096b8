import type { Problem } from "../../rpc/generated/berth.ts";
import type { HostGpus } from "./host-gpus.ts";

export const VENDORS = {
  nvidia: { name: "NVIDIA", id: "0x10de", drivers: ["nvidia"], products: /nvidia/i, backends: "CUDA" },
  amd: { name: "AMD", id: "0x1002", drivers: ["amdgpu"], products: /\bamd\b|radeon/i, backends: "ROCm or Vulkan" },
  intel: { name: "Intel", id: "0x8086", drivers: ["i915", "xe"], products: /intel/i, backends: "Vulkan or SYCL" },
};

export type Vendor = keyof typeof VENDORS;

/** What came of opening NVIDIA's library. */
export type NvmlState = "missing" | { failure: string } | { gpus: number };

export const hasCardOf = (vendor: Vendor, { cards }: HostGpus): boolean =>
  cards.some(({ vendorId }) => vendorId === VENDORS[vendor].id);

/** Such as the processor's own graphics, on a node whose card has no driver. */
export const isAnothers = (vendor: Vendor, product: string): boolean =>
  Object.entries(VENDORS).some(([other, { products }]) => other !== vendor && products.test(product));

/** For an agent that found no GPU: the first link that is missing between the vendor's card and the engine. */
export function explainNoGpu(vendor: Vendor, host: HostGpus, nvml: NvmlState): Problem {
  const { name, id, drivers, backends } = VENDORS[vendor];
  const cards = host.cards.filter(({ vendorId }) => vendorId === id);
  // WSL and Jetson have the library and no such PCI device.
  if (cards.length === 0 && (vendor !== "nvidia" || nvml === "missing"))
    return { reason: "NoGpu", message: `The machine has no ${name} card. Check the pool's nodeSelector.` };
  if (cards[0] && !cards.some(({ driver = "" }) => drivers.includes(driver))) {
    const state = cards[0].driver ? `is bound to ${cards[0].driver}` : "has no kernel driver";
    return {
      reason: "DriverMissing",
      message: `The ${name} card ${state}. Install and load the ${drivers.join(" or ")} driver.`,
    };
  }
  return (
    (vendor === "nvidia" ? explainNvml(nvml) : explainRenderNodes(name, host)) ?? {
      reason: "EngineLacksBackend",
      message: `The ${name} card works, and this build of llama.cpp does not list it. Use a ${backends} build that supports it (the pool's engineImage).`,
    }
  );
}

function explainNvml(nvml: NvmlState): Problem | undefined {
  if (nvml === "missing") {
    const fix = "In a pod, that takes the NVIDIA Container Toolkit on the node, and the pool's runtimeClassName.";
    return {
      reason: "RuntimeMissing",
      message: `NVIDIA's driver is loaded, and the agent was not given libnvidia-ml.so.1. ${fix}`,
    };
  }
  if ("failure" in nvml) return { reason: "DriverFailed", message: `NVIDIA's driver does not work: ${nvml.failure}` };
  if (nvml.gpus > 0) return undefined;
  return { reason: "NoAccess", message: "NVML shows no GPU. Check NVIDIA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES." };
}

function explainRenderNodes(name: string, { renderNodes }: HostGpus): Problem | undefined {
  const [first] = renderNodes;
  if (!first) {
    const fix = "In a pod, set the pool's privileged, or request the card from its device plugin.";
    return {
      reason: "NoAccess",
      message: `The ${name} driver is loaded, and the agent sees no /dev/dri/renderD*. ${fix}`,
    };
  }
  if (renderNodes.every(({ isUsable }) => isUsable)) return undefined;
  const { path, group } = renderNodes.find(({ isUsable }) => !isUsable) ?? first;
  return {
    reason: "NoAccess",
    message: `The agent may not open ${path}. Put it in group ${group} (the pool's supplementalGroups).`,
  };
}
