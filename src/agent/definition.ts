import { splitArguments } from "../api/engine-args.ts";
import { BerthError } from "../api/errors.ts";
import { CPU } from "../api/gpu-node.ts";
import { homeKey, spotOf, type Home } from "../api/model-placement.ts";
import { keyOf } from "../api/resource.ts";
import { formatBytes, formatList, MiB, parseDuration, sum } from "../api/units.ts";
import { footprintOf, GPU_DRIVER_BYTES, primedProcessBytes, runSettings } from "../gguf/sizing.ts";
import { devicesOn, workerNodes } from "../llama/arguments.ts";
import { anchorOf, arrange, claimOf, deviceShards, refit } from "../planner/charges.ts";
import { bytesOn, plus, type Claim } from "../planner/claims.ts";
import type { Definition } from "./arbiter/workload.ts";
import { keeperFor } from "./conversations/keeper.ts";
import { correctionKey } from "./corrections.ts";
import { EngineRun } from "./engines/engine-run.ts";
import { Journal } from "./history/journal.ts";
import { workloadId, type NodeModel, type Workshop } from "./node-parts.ts";
import { Holds } from "./splits/holds.ts";

/** After a load that ran out of memory, its figure rises by at least this much. */
const GUESS_MARGIN = 0.1;

/** One home that this node heads, as the arbiter needs it. Undefined while it cannot be run. */
export function defineHome(model: NodeModel, given: Home, workshop: Workshop): Definition<EngineRun> | undefined {
  const { desired, spec, files } = model;
  const { engine, monitor, corrections } = workshop;
  const devices = devicesOn({ shards: deviceShards(given) }, given.head);
  if (!files.state.whole || !devices.every((id) => monitor.devices.some((device) => device.id === id)))
    return undefined;
  const { anatomy, paths, stamp } = files.state;
  const arrangement = refit(given, anatomy.model.layers.length + 1);
  if (!arrangement) return undefined;

  const [name, shape, settings] = [keyOf(desired), anatomy.model, runSettings(anatomy.model, spec)];
  const key = correctionKey(stamp, settings, engine.version);
  // The agent's own sizing, and not the operator's, since a file may change while the operator is away.
  const sized = (): Home => arrange(footprintOf(anatomy, settings, corrections.get(key)), arrangement).home;
  const claimOn = (node: string, { shards } = sized()): Claim =>
    claimOf(
      shards.filter((shard) => shard.node === node),
      node === given.head ? monitor.ram.id : CPU,
    );
  const estimateOn = (node: string): Claim =>
    claimOn(
      node,
      arrange(footprintOf(anatomy, settings, { ...corrections.get(key), excessBytes: {} }), arrangement).home,
    );
  const observed = (node: string, device: string, bytes: number): void => {
    const moreBytes = bytes - bytesOn(claimOn(node), device);
    if (moreBytes <= 0 || !devicesOn(given, node).includes(device)) return;
    corrections.raise(key, { [spotOf({ node, device })]: moreBytes }, false);
    workshop.refresh();
  };
  const args = splitArguments(spec.args);
  const gathers = workerNodes(arrangement).length > 0;
  const layout = arrangement.shards.map((shard) => `${spotOf(shard)} ${shard.layers}`);
  const revision = JSON.stringify([stamp, settings, layout, arrangement.cpuExperts, spec.mlock, args]);
  const owner = { uid: desired.uid, home: homeKey(given) };

  const createRun = (): EngineRun => {
    const home = sized();
    const holds = gathers
      ? new Holds({
          ...workshop,
          uid: desired.uid,
          name,
          home,
          build: engine.version,
          stamp,
          estimateOn,
          onObserved: observed,
        })
      : undefined;
    return new EngineRun(
      { name: desired.name, paths, shape, settings, home, mlock: spec.mlock, args },
      {
        engine,
        monitor,
        holds,
        journal: new Journal({ ...owner, model: name, device: anchorOf(home)?.device ?? "" }, shape.fileBytes, {
          ...workshop,
          takeReadAheadBytes: () => workshop.ram.takeReadAheadBytes(desired.uid),
        }),
        keeper: keeperFor({ ...owner, revision }, anatomy, settings, workshop),
        charges: {
          estimate: estimateOn(home.head),
          claim: () => claimOn(home.head),
          observed: (device, bytes) => observed(home.head, device, bytes),
        },
        onExhausted: (shards, account) => correctAfterExhaustion({ name, key, home, holds }, shards, account, workshop),
      },
    );
  };
  // On a GPU a primed engine holds a driver context, which is safe only where `npm run test:gpu` has shown it.
  const gpus = devices.filter((id) => id !== CPU);
  const canPrime =
    !gathers && devices.length === 1 && spec.prewarm !== "Never" && (gpus.length === 0 || workshop.primesGpus);
  const primedClaim = plus(
    { [monitor.ram.id]: primedProcessBytes(shape, gpus.length > 0) },
    gpus.map((id) => ({ [id]: GPU_DRIVER_BYTES })),
  );
  return {
    id: workloadId(owner.uid, owner.home),
    revision,
    terms: {
      name,
      claim: claimOn(given.head),
      devices,
      gathers,
      primedClaim: canPrime ? primedClaim : undefined,
      pinned: spec.residency === "Pinned",
      priority: spec.priority,
      idleTimeoutMs: parseDuration(spec.idleTimeout),
      slots: settings.slots,
      contextTokens: shape.causal ? settings.context : Infinity,
    },
    createRun,
  };
}

/** A load that ran out of memory needed more than was free for it. The figure is corrected once, and then it is left. */
async function correctAfterExhaustion(
  { name, key, home, holds }: { name: string; key: string; home: Home; holds?: Holds },
  exhausted: readonly number[],
  account: string,
  { monitor, corrections, arbiter, refresh }: Workshop,
): Promise<BerthError> {
  const shards = home.shards.filter((_, index) => exhausted.includes(index));
  const failure = `${name} ran out of memory on ${formatList(shards.map(spotOf))}, with ${formatBytes(sum(shards, ({ bytes }) => bytes))} set aside`;
  await monitor.measureAll();
  const available = arbiter.available();
  const moreBytes = shards.map((shard) => {
    const { node, device, bytes } = shard;
    const ownRoom = monitor.measured(device) && bytes + bytesOn(available, device);
    const roomBytes = (node === home.head ? ownRoom : holds?.roomOn(node, device)) ?? bytes;
    // With less room than its figure, another program took the memory, and the figure may well be right.
    return [
      spotOf(shard),
      roomBytes < bytes ? 0 : Math.ceil(Math.max(GUESS_MARGIN * bytes, roomBytes - bytes + MiB)),
    ] as const;
  });
  if (moreBytes.every(([, bytes]) => bytes === 0))
    return new BerthError("memory_in_use", `${failure}: a program outside Berth took that memory while it loaded.`);
  if (corrections.get(key).guessedAt !== undefined)
    return new BerthError(
      "out_of_memory",
      `${failure} after a correction. Lower its contextLength, or raise the GpuNode's reserve. ${account}`,
    );

  corrections.raise(key, Object.fromEntries(moreBytes), true);
  refresh();
  return new BerthError("model_moved", `${failure}. Its figure has been raised, and it is being planned again.`);
}
