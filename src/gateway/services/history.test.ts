import { status } from "@grpc/grpc-js";
import { expect, test } from "vitest";
import { homeOn } from "../../../test/support/pools.ts";
import { HistoryService } from "./history.ts";
import { Sight } from "./sight.ts";

const failWith = (code) => Promise.reject(Object.assign(new Error("Failed."), { code }));
const SWAP = { at: 0, model: "team/mine", evicted: ["team/secret", "other/secret"] };
const ANSWERS = {
  before: () => Promise.resolve([SWAP]),
  now: () => Promise.resolve([]),
  unrelated: () => Promise.resolve([]),
  silent: () => failWith(status.UNAVAILABLE),
  old: () => failWith(status.UNIMPLEMENTED),
};

function switches({ seesNodes }, scope = {}) {
  const mine = { metadata: { namespace: "team", name: "mine", uid: "1" }, status: { homes: [homeOn("now/gpu0")] } };
  const directory = { list: () => Promise.resolve([mine]), nameFor: () => "mine" };
  const nodes = { list: () => Object.keys(ANSWERS).map((name) => ({ metadata: { name } })) };
  const rights = { filter: (_caller, _verbs, _kind, all) => (seesNodes ? all : []), allows: () => false };
  const agents = { swaps: (node) => ANSWERS[node]() };
  return new HistoryService(directory, new Sight({ nodes }, directory, rights), agents).switches({}, scope, 20);
}

test("a caller that sees no nodes keeps the history of a model that moved, and learns no other names", async () => {
  const swaps = [{ model: "mine", node: "before", evicted: ["another model", "a model of another namespace"] }];
  expect(await switches({ seesNodes: false })).toMatchObject({ swaps, unreachable: [], outdated: [] });
  expect(await switches({ seesNodes: false }, { node: "before" })).toMatchObject({ swaps });
  await expect(switches({ seesNodes: false }, { node: "unrelated" })).rejects.toThrow(/no node "unrelated"/);
});

test("an agent that lacks the call is outdated, and not unreachable", async () => {
  expect(await switches({ seesNodes: true })).toMatchObject({ unreachable: ["silent"], outdated: ["old"] });
});
