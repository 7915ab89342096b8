// A workload's `run` takes one contender through one round, and gives lists of samples, among them `failures`.
// A contender's result is those lists, joined over the rounds. `figures` and `targets` read results.
// `peers` narrows the contenders besides Berth, unless some are asked for. `prepare` throws if it cannot be run.
import { CROWD } from "./crowd.ts";
import { POOL } from "./pool.ts";
import { RESIDENT } from "./resident.ts";
import { FURTHER_SWAPS, TARGET_SWAPS } from "./swaps.ts";

export const WORKLOADS = [...TARGET_SWAPS, CROWD, POOL, ...RESIDENT, ...FURTHER_SWAPS];
