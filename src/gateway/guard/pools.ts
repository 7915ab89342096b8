import { groupBy } from "../../api/collections.ts";
import { CPU } from "../../api/gpu-node.ts";
import { spotOf, type Home } from "../../api/model-placement.ts";
import { formatBytes, MiB, sum } from "../../api/units.ts";
import { claimOf } from "../../planner/charges.ts";
import { bytesOn } from "../../planner/claims.ts";
import { unpinnedBytes } from "../../planner/tally.ts";
import { witnessOf, type Evidence, type Witness } from "./evidence.ts";
import { either, error, type Finding } from "./finding.ts";

/** One memory, and what a model would take of it. */
export interface Pool {
  node: string;
  device: string;
  /** `working-set` is the part of an Apple machine's unified memory that its GPU may use. */
  memory: "discrete" | "unified" | "working-set" | "ram";
  totalBytes: number;
  /** Kept for the system and the driver. */
  reserveBytes: number;
  outsideBytes: number | null;
  pinnedBytes: number;
  /** What is left once Berth's unpinned models have made way. */
  roomBytes: number;
  /** What those hold now. */
  swappableBytes: number;
  neededBytes: number;
  headroomBytes: number;
}

const isMetal = ({ examination }: Witness, id: string): boolean => /^(MTL|Metal)/.test(examination.selectors[id] ?? "");

export function poolOf({ tally }: Evidence, witness: Witness, id: string, neededBytes = 0): Pool {
  const { node, devices, examination } = witness;
  const account = tally.account(node.name, id);
  const device = devices.find((candidate) => candidate.id === id);
  const use = examination.devices.find((candidate) => candidate.id === id);
  const shared = isMetal(witness, id) ? "working-set" : "unified";
  const roomBytes = Math.max(0, unpinnedBytes(account));
  return {
    node: node.name,
    device: id,
    memory: id === CPU ? "ram" : id === node.ram?.id ? shared : "discrete",
    totalBytes: device?.totalBytes ?? account.allocatableBytes,
    reserveBytes: device ? device.totalBytes - device.allocatableBytes : 0,
    outsideBytes: use?.outsideBytes ?? null,
    pinnedBytes: account.pinnedBytes,
    roomBytes,
    swappableBytes: Math.max(0, (use?.claimedBytes ?? 0) - account.pinnedBytes),
    neededBytes,
    headroomBytes: roomBytes - neededBytes,
  };
}

/** The memories of a home, on those of its nodes that answered. */
export function poolsOf(evidence: Evidence, { shards }: Home): Pool[] {
  return [...groupBy(shards, ({ node }) => node)].flatMap(([name, own]) => {
    const witness = witnessOf(evidence, name);
    if (!witness) return [];
    const ram = witness.node.ram?.id ?? CPU;
    const claim = claimOf(own, CPU);
    if (ram === CPU) return Object.entries(claim).map(([id, bytes]) => poolOf(evidence, witness, id, bytes));

    const sharedBytes = bytesOn(claim, ram) + bytesOn(claim, CPU);
    const others = Object.entries(claim).filter(([id]) => id !== ram && id !== CPU);
    // Berth's ledger holds all of a model to the working set. By hand, only the GPU's part is held to it.
    const gpuBytes = isMetal(witness, ram) && evidence.invocation ? bytesOn(claim, ram) : sharedBytes;
    const gpu = poolOf(evidence, witness, ram, gpuBytes);
    return [
      ...others.map(([id, bytes]) => poolOf(evidence, witness, id, bytes)),
      gpu,
      ...(isMetal(witness, ram) ? [wholeMachine(witness, gpu, sharedBytes)] : []),
    ];
  });
}

function wholeMachine({ examination }: Witness, gpu: Pool, neededBytes: number): Pool {
  const { ramBytes: totalBytes = 0, systemReserveBytes: reserveBytes = 0 } = examination.limits ?? {};
  const roomBytes = Math.max(0, totalBytes - reserveBytes - gpu.pinnedBytes);
  const sizes = { totalBytes, reserveBytes, roomBytes, neededBytes, headroomBytes: roomBytes - neededBytes };
  return { ...gpu, device: CPU, memory: "unified", ...sizes };
}

export const shortBytes = (pools: readonly Pool[]): number =>
  sum(pools, ({ headroomBytes }) => Math.max(0, -headroomBytes));

const MEMORIES: Record<Pool["memory"], string> = {
  discrete: "",
  unified: " of unified memory",
  "working-set": " as Apple's working-set limit",
  ram: " of RAM for models",
};

/** An error for each memory that is too small. `fixes` are the changes to the model that were found to help. */
export function overflows(pools: readonly Pool[], fixes: readonly (string | false | undefined)[]): Finding[] {
  const isRamEnough = pools.every(({ memory, headroomBytes }) => memory !== "unified" || headroomBytes >= 0);
  return pools
    .filter(({ headroomBytes }) => headroomBytes < 0)
    .map((pool) => {
      const { memory, totalBytes, reserveBytes, outsideBytes, pinnedBytes, roomBytes, neededBytes } = pool;
      const missingBytes = -pool.headroomBytes;
      const taken = [
        reserveBytes > 0 && `${formatBytes(reserveBytes)} kept for the system`,
        outsideBytes && `${formatBytes(outsideBytes)} held by other programs`,
        pinnedBytes > 0 && `${formatBytes(pinnedBytes)} of pinned models`,
      ].filter(Boolean);
      const has = `${formatBytes(totalBytes)}${MEMORIES[memory]}${taken.length > 0 ? `, less ${taken.join(" and ")}` : ""}`;
      const wiredMiB = Math.ceil((totalBytes + missingBytes) / MiB);
      return error(
        "does_not_fit",
        `It needs an estimated ${formatBytes(neededBytes)} on ${spotOf(pool)}, which has ${has}. That is ${formatBytes(missingBytes)} too little.`,
        { neededBytes, roomBytes, missingBytes, totalBytes, reserveBytes, outsideBytes, pinnedBytes },
        either([
          ...fixes,
          (outsideBytes ?? 0) >= missingBytes && "stop the other programs on that device",
          pinnedBytes >= missingBytes && "unpin a model",
          memory === "working-set" &&
            isRamEnough &&
            `raise the limit with sudo sysctl iogpu.wired_limit_mb=${wiredMiB}`,
          "choose a smaller quantisation",
        ]),
      );
    });
}
