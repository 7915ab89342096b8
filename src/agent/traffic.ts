import type { Traffic } from "../rpc/generated/traffic.ts";
import type { Node } from "./node.ts";

/** Sums up how the node's models are used, for the operator. */
export class TrafficMeter {
  constructor(readonly node: Node) {}

  report(): Traffic {
    return {};
  }
}
