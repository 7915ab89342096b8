import type { GpuTask, Outcome, Target } from "../api/gpu-task.ts";
import { homeKey } from "../api/model-placement.ts";
import type { Rival, TaskRequest, TaskResult } from "../rpc/generated/berth.ts";

/** What an action is given to carry out one task. */
export interface Errand {
  task: GpuTask;
  targets: readonly Target[];
  showProgress: (text: string) => void;
  /** Fails if the agent does, or once the task is cancelled. */
  ask: (
    node: string,
    request: Pick<TaskRequest, "action"> & Partial<TaskRequest>,
    onProgress: (text: string) => void,
  ) => Promise<TaskResult>;
}

export interface Ending {
  succeeded: boolean;
  message: string;
  result: Outcome;
}

export const AGENT_TOO_OLD = "The agent is too old for this action. Upgrade it.";

export const addressOf = ({ placement, home }: Target): Rival => ({ uid: placement.metadata.uid, home: homeKey(home) });
