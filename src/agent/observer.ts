import type { Logger } from "../runtime/log.ts";
import type { Metrics } from "../runtime/metrics.ts";
import type { WorkloadView } from "./arbiter/snapshot.ts";
import type { Observer } from "./arbiter/workload.ts";
import type { CountTokens } from "./history/journal.ts";
import type { Node } from "./node.ts";
import { deviceUse } from "./report.ts";

/** Logs and counts what the arbiter does. */
export function createObserver(metrics: Metrics, log: Logger): Observer {
  const loads = metrics.seconds("load_duration_seconds", "From starting or resuming an engine until it can answer.", [
    "model",
    "primed",
  ]);
  const unloads = metrics.seconds(
    "unload_duration_seconds",
    "From ending an engine until its memory is measured free.",
    ["model", "cause"],
  );
  const failures = metrics.counter("engine_failures_total", "Engines that did not start, or died.", ["model"]);
  return {
    loaded(model, { milliseconds, primed, cause, evicted }) {
      loads.observe({ model, primed: String(primed) }, milliseconds.load / 1000);
      log.info({ model, cause, evicted, primed, milliseconds }, "loaded");
    },
    stopped(model, { milliseconds, cause, wasResident }) {
      if (!wasResident) return;
      unloads.observe({ model, cause }, milliseconds / 1000);
      log.info({ model, milliseconds: Math.round(milliseconds), cause }, "unloaded");
    },
    failed(model, error) {
      failures.inc({ model });
      log.error({ model, cause: error.message }, "engine failed");
    },
  };
}

export function createTokenCounter(metrics: Metrics): CountTokens {
  const help = "Tokens of saved conversations that were restored, and those of them that a request reused.";
  const counter = metrics.counter("conversation_tokens_total", help, ["model", "use"]);
  return (model, use, tokens) => counter.inc({ model, use }, tokens);
}

export function addNodeGauges(metrics: Metrics, node: Node): void {
  metrics.gauge("conversation_bytes", "The disk that saved conversations take.", [], () => [
    [{}, node.parts.conversations.totalBytes()],
  ]);
  metrics.gauge(
    "device_memory_bytes",
    "Each device's ledger. Outside use is absent where it cannot be measured.",
    ["device", "use"],
    () =>
      deviceUse(node).flatMap(({ id: device, claimedBytes, availableBytes, outsideBytes }) =>
        Object.entries({ claimed: claimedBytes, available: availableBytes, outside: outsideBytes }).flatMap(
          ([use, bytes]): [Record<string, string>, number][] => (bytes === undefined ? [] : [[{ device, use }, bytes]]),
        ),
      ),
  );
  const perHome = (name: string, help: string, read: (workload: WorkloadView) => number): void =>
    metrics.gauge(name, help, ["model", "device"], () =>
      node.arbiter
        .holders()
        .map((workload) => [{ model: workload.terms.name, device: workload.terms.devices.join() }, read(workload)]),
    );
  perHome("model_resident", "1 while the model is loaded.", ({ phase }) => Number(phase === "resident"));
  perHome("model_primed", "1 while its engine is started and held.", ({ phase }) => Number(phase === "primed"));
  perHome("requests_active", "Requests that hold a lease.", ({ active }) => active.length);
  perHome("requests_waiting", "Requests in the node's queue.", ({ waiting }) => waiting.length);
}
