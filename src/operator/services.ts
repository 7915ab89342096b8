import { status, type sendUnaryData } from "@grpc/grpc-js";
import { messageOf } from "../api/errors.ts";
import { onlyFor, peerOf } from "../rpc/channel.ts";
import type { AuthorityServer, OperatorServer } from "../rpc/generated/berth.ts";
import type { Controller } from "./controller.ts";
import type { Registrar } from "./registrar.ts";

// The operator's side of the gRPC protocol.

function reply<T>(respond: sendUnaryData<T>, work: Promise<T>): void {
  work.then(
    (response) => respond(null, response),
    (error: unknown) => respond({ code: status.UNAVAILABLE, details: messageOf(error) }),
  );
}

export const operatorService = (leader: () => Controller | undefined): OperatorServer => ({
  announce(call, respond): void {
    const [peer, controller] = [peerOf(call), leader()];
    if (peer?.role !== "agent") return respond(onlyFor("agent"));
    if (!controller) return respond({ code: status.UNAVAILABLE, details: "This operator does not lead." });
    reply(
      respond,
      controller.register(peer.node, call.request).then(() => ({})),
    );
  },
});

export const authorityService = (registrar: Registrar): AuthorityServer => ({
  enrol: (call, respond) => reply(respond, registrar.enrolPod(call.request)),
});
