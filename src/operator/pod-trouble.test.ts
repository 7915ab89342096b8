import { expect, test } from "vitest";
import { explainPod } from "./pod-trouble.ts";

const pod = (container) => ({
  metadata: { namespace: "berth-system", name: "agent-x" },
  status: { containerStatuses: [container] },
});
const starting = pod({ state: { waiting: { reason: "PodInitializing" } } });
const crashed = (message) =>
  pod({
    state: { waiting: { reason: "CrashLoopBackOff", message: "back-off 10s" } },
    lastState: { terminated: { message } },
  });

test("a hook that finds no driver is named as that", () => {
  const cause = "nvidia-container-cli: initialization error: nvml error: driver not loaded";
  expect(explainPod(crashed(cause), [])).toEqual({ reason: "DriverMissing", message: expect.stringContaining(cause) });
});

test("an agent that exits is quoted, and not the kubelet's back-off", () => {
  expect(explainPod(crashed("berth: /app/llama-server cannot be run\n"), [])).toEqual({
    reason: "AgentNotRunning",
    message: "The agent's pod berth-system/agent-x does not run: berth: /app/llama-server cannot be run",
  });
});

test("a pod that is only starting is explained by its latest warning, unless it just waits for the operator", () => {
  const warnings = [
    { lastTimestamp: "2", message: 'no runtime for "nvidia" is configured' },
    { lastTimestamp: "1", message: "connection refused" },
    { lastTimestamp: "3", message: 'configmap "berth-authority" not found' },
  ];
  expect(explainPod(starting, warnings).reason).toBe("RuntimeMissing");
  expect(explainPod(starting, warnings.slice(2))).toBeUndefined();
  expect(explainPod(pod({ state: { running: {} } }), warnings)).toBeUndefined();
});
