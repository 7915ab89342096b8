import { expect, test } from "vitest";
import { availableOn } from "../arbiter/ledger.ts";
import { readContainer, readPressurePercent } from "./cgroup.ts";

const MACHINE = 10_000;
const reading = (files) => (path) => files[path.replace("/sys/fs/cgroup", "")];

test("in v2, cached files and the kernel's caches are reclaimable, and shared memory is not", () => {
  const read = reading({
    "/proc/self/cgroup": "0::/\n",
    "/memory.max": "1000\n",
    "/memory.current": "950\n",
    "/memory.stat": "anon 100\nfile 820\nshmem 120\ninactive_file 500\nactive_file 200\nslab_reclaimable 30\n",
  });
  expect(readContainer(read, MACHINE)).toEqual({ limitBytes: 1000, unreclaimableBytes: 220, pageCacheBytes: 700 });
});

test("the ancestor with the least room counts", () => {
  const read = reading({
    "/proc/self/cgroup": "0::/pods/pod/agent\n",
    "/pods/pod/agent/memory.max": "max\n",
    "/pods/pod/memory.max": "2000\n",
    "/pods/pod/memory.current": "100\n",
    "/pods/memory.max": "5000\n",
    "/pods/memory.current": "4500\n",
  });
  expect(readContainer(read, MACHINE)).toMatchObject({ limitBytes: 5000, unreclaimableBytes: 4500 });
});

test("a v1 container finds its own cgroup at the top, and a limit above the machine's RAM is none", () => {
  const files = {
    "/proc/self/cgroup": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n",
    "/memory/memory.limit_in_bytes": "1000\n",
    "/memory/memory.stat":
      "active_anon 1\ntotal_active_anon 100\ntotal_inactive_anon 50\ntotal_unevictable 25\ntotal_active_file 300\ntotal_inactive_file 400\n",
  };
  expect(readContainer(reading(files), MACHINE)).toEqual({
    limitBytes: 1000,
    unreclaimableBytes: 175,
    pageCacheBytes: 700,
  });
  files["/memory/memory.limit_in_bytes"] = "9223372036854771712\n";
  expect(readContainer(reading(files), MACHINE)).toBeUndefined();
});

test("pressure is the greater of the machine's and the cgroup's", () => {
  const files = {
    "/proc/pressure/memory": "some avg10=1.50 avg60=9\n",
    "/memory.pressure": "some avg10=22.00 avg60=0\n",
  };
  expect([readPressurePercent(reading(files)), readPressurePercent(reading({}))]).toEqual([22, undefined]);
});

test("a quota shrinks only by what its container cannot supply", () => {
  const available = (othersBytes) =>
    availableOn(
      [{ id: "cpu", capacityBytes: 600, outsideBytes: null, container: { limitBytes: 1000, othersBytes } }],
      [{ held: { cpu: 100 } }],
    ).cpu;
  expect([0, 400, 700].map(available)).toEqual([500, 500, 200]);
});
