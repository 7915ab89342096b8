import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { messageOf } from "../api/errors.ts";
import { MiB } from "../api/units.ts";
import { formatAddress, type Address } from "../runtime/address.ts";
import { identityOf, nameOf, type Credentials, type Identity } from "./identity.ts";

const SHARED_OPTIONS: grpc.ChannelOptions = {
  // Pings find a peer that vanished without closing its connection.
  "grpc.keepalive_time_ms": 5000,
  "grpc.keepalive_timeout_ms": 5000,
  "grpc.max_receive_message_length": 64 * MiB,
};

type ClientClass<T> = new (address: string, credentials: grpc.ChannelCredentials, options: grpc.ClientOptions) => T;

/** A client that talks only to the holder of `peer`'s certificate. */
export function dial<T>(Client: ClientClass<T>, address: string, peer: Identity, { ca, cert, key }: Credentials): T {
  return new Client(address, grpc.credentials.createSsl(Buffer.from(ca), Buffer.from(key), Buffer.from(cert)), {
    ...SHARED_OPTIONS,
    "grpc.ssl_target_name_override": nameOf(peer),
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    // A proxy that the environment names is for downloads.
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
  });
}

export async function serve<T extends grpc.UntypedServiceImplementation>(
  service: grpc.ServiceDefinition<T>,
  implementation: T,
  address: Address,
  { ca, cert, key }: Credentials,
): Promise<grpc.Server> {
  const server = new grpc.Server(SHARED_OPTIONS);
  server.addService(service, implementation);
  const pair = { cert_chain: Buffer.from(cert), private_key: Buffer.from(key) };
  const mutualTls = grpc.ServerCredentials.createSsl(Buffer.from(ca), [pair], true);
  await promisify(server.bindAsync.bind(server))(formatAddress(address), mutualTls);
  return server;
}

export const peerOf = (call: Pick<grpc.ServerUnaryCall<unknown, unknown>, "getAuthContext">): Identity | undefined =>
  identityOf(call.getAuthContext().sslPeerCertificate);

export const onlyFor = (role: Identity["role"]): Partial<grpc.StatusObject> => ({
  code: grpc.status.PERMISSION_DENIED,
  details: `Only the ${role} may make this call.`,
});

type UnaryMethod<Request, Response> = (
  request: Request,
  metadata: grpc.Metadata,
  options: grpc.CallOptions,
  callback: (error: grpc.ServiceError | null, response: Response) => void,
) => unknown;

export const callUnary = <Request, Response>(
  method: UnaryMethod<Request, Response>,
  request: Request,
  timeoutMs: number,
): Promise<Response> => promisify(method)(request, new grpc.Metadata(), { deadline: Date.now() + timeoutMs });

/** The peer's own words, without gRPC's status prefix. */
export const detailsOf = (error: unknown): string =>
  error instanceof Error && "details" in error ? String(error.details) : messageOf(error);
