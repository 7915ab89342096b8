import { totalmem } from "node:os";

/** The machine's RAM, or the container's limit if that is lower. */
export const hostMemoryBytes = (): number => Math.min(totalmem(), process.constrainedMemory() || Infinity);
