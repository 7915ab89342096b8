import { orderBy } from "../api/collections.ts";
import { AUTHORITY, keyOf } from "../api/resource.ts";
import type { KubeEvent, Pod } from "../kube/kinds.ts";
import type { Problem } from "../rpc/generated/berth.ts";

const STARTING = ["ContainerCreating", "PodInitializing"];
const MAX_QUOTE = 600;

/** The words of containerd, CRI-O and NVIDIA's container toolkit. */
const KNOWN_CAUSES = [
  {
    pattern: /no runtime for "[^"]+" is configured|failed to find runtime handler/,
    reason: "RuntimeMissing",
    advice:
      "The node's container runtime lacks the handler of the pool's runtimeClassName. For NVIDIA, install the NVIDIA Container Toolkit there.",
  },
  {
    pattern: /driver not loaded|load library failed: libnvidia-ml/i,
    reason: "DriverMissing",
    advice: "NVIDIA's driver is not installed or not loaded on the node.",
  },
];

/** Why an agent's pod does not run. An agent that never starts cannot say so itself. */
export function explainPod(pod: Pod, warnings: readonly KubeEvent[]): Problem | undefined {
  const containers = [...(pod.status?.initContainerStatuses ?? []), ...(pod.status?.containerStatuses ?? [])];
  const waiting = containers.filter(({ state }) => state?.waiting);
  const stuck = waiting.find(({ state }) => !STARTING.includes(state?.waiting?.reason ?? ""));
  const failed = containers.find(({ state }) => state?.terminated?.exitCode);
  // A pod that has no sandbox or volume only ever says that it is starting, and its cause is in an Event.
  const lastWarning = warnings
    .filter(({ message }) => !message?.includes(AUTHORITY))
    .sort(orderBy(({ lastTimestamp }) => lastTimestamp ?? ""))
    .at(-1);
  const cause =
    failed?.state?.terminated?.message ??
    stuck?.lastState?.terminated?.message ??
    stuck?.state?.waiting?.message ??
    (waiting.length > 0 ? lastWarning?.message : undefined);
  if (!cause) return undefined;
  const { reason = "AgentNotRunning", advice = "" } = KNOWN_CAUSES.find(({ pattern }) => pattern.test(cause)) ?? {};
  const quote = cause.trim().slice(-MAX_QUOTE);
  return { reason, message: `${advice} The agent's pod ${keyOf(pod.metadata)} does not run: ${quote}`.trim() };
}
