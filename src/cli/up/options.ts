import type { AgentTuning, GatewayTuning } from "../options.ts";

export interface UpOptions extends AgentTuning, GatewayTuning {
  stateDir: string;
  port: number;
  nodes: number;
  deviceMemory?: number;
  llamaCpp?: string;
  logLevel: string;
}
