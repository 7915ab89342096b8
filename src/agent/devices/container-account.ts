import { sum } from "../../api/units.ts";
import type { Container } from "../../rpc/generated/memory.ts";
import { kilobyteField, readProc } from "../../runtime/process-table.ts";
import type { ContainerView } from "../arbiter/ledger.ts";
import type { Holder } from "./account.ts";

/** Undefined for a process that is ending. */
function unreclaimableBytesOf(pid: number): number | undefined {
  const status = readProc(`${pid}/status`);
  const anonymousBytes = kilobyteField(status, "RssAnon");
  if (anonymousBytes === undefined) return undefined;
  return anonymousBytes + sum(["RssShmem", "VmLck"], (name) => kilobyteField(status, name) ?? 0);
}

/** Divides the container's unreclaimable memory between Berth's engines, which the ledger has already, and the rest. */
export class ContainerAccount {
  view?: ContainerView;
  /** What each held when it was last seen. One that is ending holds it for a moment longer than it shows. */
  private readonly engines = new Map<number, number>();

  add({ group }: Holder): void {
    if (group !== undefined) this.engines.set(group, 0);
  }

  remove({ group }: Holder): void {
    if (group !== undefined) this.engines.delete(group);
  }

  record(container: Container | undefined): void {
    if (!container) return void (this.view = undefined);
    for (const [pid, bytes] of this.engines) this.engines.set(pid, unreclaimableBytesOf(pid) ?? bytes);
    const ownBytes = sum([...this.engines.values()], (bytes) => bytes);
    this.view = { limitBytes: container.limitBytes, othersBytes: Math.max(0, container.unreclaimableBytes - ownBytes) };
  }
}
