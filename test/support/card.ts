import { Nvml } from "../../src/agent/devices/nvml.ts";
import { MiB } from "../../src/api/units.ts";

/** In estimates of one model: short of two, with room for primed engines. */
const ROOM_FOR_ONE = 1.8;
const LEAST_RESERVE_BYTES = 512 * MiB;

/** The first NVIDIA card that CUDA_VISIBLE_DEVICES allows, or undefined. Nothing here changes a setting of it. */
export async function findCard() {
  const nvml = await Nvml.open().catch(() => undefined);
  const count = (await nvml?.count()) ?? 0;
  const gpus = await Promise.all(Array.from({ length: count }, (_, index) => nvml.gpu(index)));
  const [wanted] = (process.env.CUDA_VISIBLE_DEVICES ?? "0").split(",");
  const gpu = gpus.find(({ index, uuid }) => wanted === String(index) || (wanted && uuid.startsWith(wanted)));
  if (!gpu) return undefined;
  const { totalBytes } = await nvml.read(gpu.uuid);
  return {
    ...gpu,
    totalBytes,
    /** Shows a CUDA program this card alone. */
    env: { CUDA_VISIBLE_DEVICES: gpu.uuid },
    usedBytes: async () => (await nvml.read(gpu.uuid)).usedBytes,

    /** The bytes that Berth sets aside for a model. Throws unless all of it has its home on this card. */
    async shareOf(berth, model) {
      const { status } = await berth.settled(model);
      const shards = status.homes?.[0]?.shards ?? [];
      if (shards.length === 1 && shards[0].device === gpu.uuid) return shards[0].bytes;
      const conditions = [...status.conditions, ...(await berth.node()).status.conditions];
      throw new Error(`${model} is not on ${gpu.name}. ${conditions.map(({ message }) => message).join(" ")}`);
    },

    /** Sets a reserve under which two models like this one never fit. Other programs hold `outsideBytes`. */
    async leaveRoomForOne(berth, model, outsideBytes) {
      const roomBytes = Math.round(ROOM_FOR_ONE * (await this.shareOf(berth, model)));
      await berth.setReserve(Math.max(LEAST_RESERVE_BYTES, totalBytes - outsideBytes - roomBytes));
    },
  };
}
