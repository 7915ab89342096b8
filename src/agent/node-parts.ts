import type { PlacementSpec } from "../api/model-placement.ts";
import type { DesiredModel, Peer } from "../rpc/generated/berth.ts";
import type { Keyring } from "../rpc/keyring.ts";
import type { Logger } from "../runtime/log.ts";
import type { Arbiter } from "./arbiter/arbiter.ts";
import type { Policy } from "./arbiter/snapshot.ts";
import type { Observer } from "./arbiter/workload.ts";
import type { RamTier } from "./cache/ram-tier.ts";
import type { ConversationStore } from "./conversations/store.ts";
import type { CorrectionStore } from "./corrections.ts";
import type { DeviceMonitor } from "./devices/monitor.ts";
import type { EngineRun } from "./engines/engine-run.ts";
import type { Engine } from "./engines/engine.ts";
import type { CountTokens } from "./history/journal.ts";
import type { SwapLog } from "./history/swaps.ts";
import type { Bundle } from "./models/bundle.ts";
import type { Stores } from "./models/model-files.ts";
import type { Profile } from "./profile/profiler.ts";
import type { TensorCache } from "./splits/tensor-cache.ts";

export interface NodeModel {
  desired: DesiredModel;
  spec: PlacementSpec;
  files: Bundle;
}

export interface NodeParts {
  engine: Engine;
  monitor: DeviceMonitor;
  stores: Stores;
  corrections: CorrectionStore;
  profile: Profile;
  probePath: string;
  tensorCache: TensorCache;
  swaps: SwapLog;
  conversations: ConversationStore;
  countTokens: CountTokens;
  keyring: Keyring;
  policy: Policy;
  primesGpus: boolean;
  observer: Observer;
  log: Logger;
}

/** What a run needs of its node. */
export interface Workshop extends NodeParts {
  arbiter: Arbiter<EngineRun>;
  ram: RamTier;
  peerOf: (node: string) => Peer | undefined;
  onUnreachable: (node: string) => void;
  /** A figure has been corrected. */
  refresh: () => void;
}

export const workloadId = (uid: string, home: string): string => `${uid}/${home}`;
