import { join } from "node:path";
import { z } from "zod";
import { hostOf } from "../../api/address.ts";
import { messageOf } from "../../api/errors.ts";
import type { Device as DeviceReport, Link, Peer } from "../../rpc/generated/berth.ts";
import type { Keyring } from "../../rpc/keyring.ts";
import type { Logger } from "../../runtime/log.ts";
import { StoredFile } from "../../runtime/stored.ts";
import { pause } from "../../runtime/time.ts";
import type { Device } from "../devices/device.ts";
import { measureDevice, type ProbeParts } from "./device-speed.ts";
import { measureLink } from "./link-speed.ts";

const speedsSchema = z.object({
  /** By device and build. */
  devices: z.record(z.string(), z.int().positive()),
  /** By node. `host` is where that was. */
  links: z.record(
    z.string(),
    z.object({ host: z.string(), latencyMicroseconds: z.int(), bytesPerSecond: z.int().positive() }),
  ),
});
type Speeds = z.infer<typeof speedsSchema>;

export interface Profile {
  file: StoredFile<Speeds>;
  speeds: Speeds;
}

export async function openProfile(stateDir: string): Promise<Profile> {
  const file = new StoredFile(join(stateDir, "profile.json"), 1, speedsSchema);
  return { file, speeds: (await file.readIfWhole()) ?? { devices: {}, links: {} } };
}

export interface ProfilerParts extends ProbeParts {
  profile: Profile;
  keyring: Keyring;
  log: Logger;
}

const RETRY_MS = 1000;
/** A measurement that failed is forgotten, so that a later plan asks for it again. */
const PROBLEM_LIFETIME_MS = 10 * 60_000;

/** Measures the node's devices and its links when a plan first needs them, and remembers the figures. */
export class Profiler {
  private peers: readonly Peer[] = [];
  private isSurveying = false;
  private isWorking = false;
  private readonly deviceProblems = new Map<string, string>();
  private readonly linkProblems = new Map<string, string>();
  private readonly doubted = new Set<string>();

  constructor(
    private readonly parts: ProfilerParts,
    private readonly onChange: () => void,
  ) {}

  speedOf(device: Device): Pick<DeviceReport, "bytesPerSecond" | "speedProblem"> {
    const bytesPerSecond = this.parts.profile.speeds.devices[this.keyOf(device)];
    return { bytesPerSecond, speedProblem: this.deviceProblems.get(device.id) };
  }

  links(): Link[] {
    const measured = Object.entries(this.parts.profile.speeds.links).filter(([node]) => !this.linkProblems.has(node));
    return [
      ...measured.map(([node, { latencyMicroseconds, bytesPerSecond }]) => ({
        node,
        latencyMicroseconds,
        bytesPerSecond,
      })),
      ...[...this.linkProblems].map(([node, problem]) => ({ node, problem })),
    ];
  }

  assign(peers: readonly Peer[], isSurveying: boolean): void {
    [this.peers, this.isSurveying] = [peers, isSurveying];
    void this.work();
  }

  /** A peer could not be reached, so its link is tried again. */
  doubt(node: string): void {
    this.doubted.add(node);
    void this.work();
  }

  private keyOf({ id, name }: Device): string {
    return `${id} ${name} ${this.parts.engine.version}`;
  }

  /** One measurement at a time, so that none disturbs another. */
  private async work(): Promise<void> {
    if (this.isWorking) return;
    this.isWorking = true;
    for (let job = this.nextJob(); job; job = this.nextJob()) await job();
    this.isWorking = false;
  }

  private nextJob(): (() => Promise<void>) | undefined {
    const { monitor, profile } = this.parts;
    const isNew = (peer: Peer): boolean =>
      profile.speeds.links[peer.node]?.host !== hostOf(peer.inference) && !this.linkProblems.has(peer.node);
    const peer = this.peers.find((candidate) => this.doubted.has(candidate.node) || isNew(candidate));
    if (peer) return () => this.profileLink(peer);
    const isUnknown = (device: Device): boolean =>
      !(this.keyOf(device) in profile.speeds.devices || this.deviceProblems.has(device.id));
    const device = this.isSurveying ? monitor.devices.find(isUnknown) : undefined;
    if (device) return () => this.profileDevice(device);
    const broken = this.peers.filter(({ node }) => this.linkProblems.has(node));
    return broken.length > 0
      ? () => pause(RETRY_MS).then(() => broken.forEach(({ node }) => this.doubted.add(node)))
      : undefined;
  }

  private async profileLink(peer: Peer): Promise<void> {
    const { links } = this.parts.profile.speeds;
    this.doubted.delete(peer.node);
    await this.record(this.linkProblems, peer.node, async () => {
      const speed = await measureLink(peer, this.parts.keyring);
      if (links[peer.node]?.host !== hostOf(peer.inference))
        links[peer.node] = { host: hostOf(peer.inference), ...speed };
    });
  }

  private async profileDevice(device: Device): Promise<void> {
    await this.record(this.deviceProblems, device.id, async () => {
      this.parts.profile.speeds.devices[this.keyOf(device)] = await measureDevice(device, this.parts);
    });
  }

  private async record(problems: Map<string, string>, subject: string, measure: () => Promise<void>): Promise<void> {
    const { profile, log } = this.parts;
    try {
      await measure();
      problems.delete(subject);
      profile.file.write(profile.speeds).catch((error: unknown) => log.error({ err: error }, "a speed was not saved"));
    } catch (error) {
      // The first cause stands, so that a fault that lasts changes no status.
      if (problems.has(subject)) return;
      log.warn({ subject, cause: messageOf(error) }, "a speed could not be measured");
      problems.set(subject, messageOf(error).slice(0, 300));
      setTimeout(() => this.forget(problems, subject), PROBLEM_LIFETIME_MS).unref();
    }
    this.onChange();
  }

  private forget(problems: Map<string, string>, subject: string): void {
    if (problems === this.linkProblems && this.peers.some(({ node }) => node === subject)) return;
    if (problems.delete(subject)) this.onChange();
  }
}
