import { findCondition } from "./conditions.ts";
import { BerthError, type ErrorCode } from "./errors.ts";
import type { ModelPlacement } from "./model-placement.ts";
import { keyOf } from "./resource.ts";

/** Each reason for which a placement is not Ready, with the refusal that a request for it gets. */
const REFUSAL_BY_REASON = {
  Preparing: "model_not_ready",
  Downloading: "model_not_ready",
  DownloadFailed: "download_failed",
  NodeUnreachable: "node_unreachable",
  DeviceFailed: "device_failed",
  Suspended: "model_suspended",
  NoNode: "model_unusable",
  DoesNotFit: "model_does_not_fit",
  SourceNotFound: "model_unusable",
  SourceForbidden: "model_unusable",
  InvalidModel: "model_unusable",
  EngineFailed: "engine_failed",
} as const satisfies Record<string, ErrorCode>;

export type NotReadyReason = keyof typeof REFUSAL_BY_REASON;

export interface NotReady {
  reason: NotReadyReason;
  message: string;
}

/** Why a model's files cannot be used. */
export class ModelProblem extends Error implements NotReady {
  constructor(
    readonly reason: NotReadyReason,
    message: string,
  ) {
    super(message);
  }
}

export const asNotReady = ({ reason, message }: { reason: string; message: string }): NotReady => ({
  reason: Object.hasOwn(REFUSAL_BY_REASON, reason) ? (reason as NotReadyReason) : "Preparing",
  message,
});

/** Whether the reason passes without anyone's help. */
export const isUnderWay = ({ reason }: NotReady): boolean => reason === "Preparing" || reason === "Downloading";

export const refusalFor = (model: string, { reason, message }: NotReady): BerthError =>
  new BerthError(REFUSAL_BY_REASON[reason], `${model} cannot answer. ${message}`);

export const SUSPENDED: NotReady = {
  reason: "Suspended",
  message: "It is suspended. Set spec.residency to OnDemand or Pinned to use it.",
};

export const isObserved = (placement: ModelPlacement): boolean =>
  placement.status?.observedGeneration === placement.metadata.generation;

/** What keeps the placement, as now specified, from serving. */
export function whyNotReady(placement: ModelPlacement): NotReady | undefined {
  if (placement.spec.residency === "Suspended") return SUSPENDED;
  const ready = findCondition(placement, "Ready");
  if (!ready || !isObserved(placement)) {
    return { reason: "Preparing", message: `The operator has not yet placed ${keyOf(placement.metadata)}.` };
  }
  return ready.status === "True" ? undefined : asNotReady(ready);
}
