import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { messageOf } from "../api/errors.ts";
import { MiB } from "../api/units.ts";
import { formatAddress, type Address } from "../runtime/address.ts";
import { identityOf, nameOf, type Credentials, type Identity } from "./identity.ts";
import type { Keyring } from "./keyring.ts";

const SHARED_OPTIONS: grpc.ChannelOptions = {
  // Pings find a peer that vanished without closing its connection.
  "grpc.keepalive_time_ms": 5000,
  "grpc.keepalive_timeout_ms": 5000,
  "grpc.max_receive_message_length": 64 * MiB,
};

const STRANGER_OPTIONS: grpc.ChannelOptions = { "grpc.max_receive_message_length": 16_384 };

type ClientClass<T> = new (address: string, credentials: grpc.ChannelCredentials, options: grpc.ClientOptions) => T;

/** Hands gRPC each new certificate, for the connections that it makes or takes from then on. */
function providerOf(keyring: Keyring): grpc.experimental.CertificateProvider {
  const subscriptions = new Map<unknown, () => void>();
  const follow = (listener: unknown, tell: (credentials: Credentials) => void): void => {
    const update = (): void => tell(keyring.current);
    subscriptions.set(listener, keyring.changes.subscribe(update));
    // A server listens for updates only after it has asked for them.
    queueMicrotask(update);
  };
  const drop = (listener: unknown): void => {
    subscriptions.get(listener)?.();
    subscriptions.delete(listener);
  };
  return {
    addCaCertificateListener: (listener) => follow(listener, ({ ca }) => listener({ caCertificate: Buffer.from(ca) })),
    addIdentityCertificateListener: (listener) =>
      follow(listener, ({ cert, key }) => listener({ certificate: Buffer.from(cert), privateKey: Buffer.from(key) })),
    removeCaCertificateListener: drop,
    removeIdentityCertificateListener: drop,
  };
}

function mutualTls(keyring: Keyring, verify?: grpc.VerifyOptions): grpc.ChannelCredentials {
  const provider = providerOf(keyring);
  return grpc.experimental.createCertificateProviderChannelCredentials(provider, provider, verify);
}

const clientOptions = (serverName: string): grpc.ClientOptions => ({
  ...SHARED_OPTIONS,
  "grpc.ssl_target_name_override": serverName,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
  // A proxy that the environment names is for downloads.
  "grpc.enable_http_proxy": 0,
  "grpc.use_local_subchannel_pool": 1,
  // Otherwise a DNS record could set the channel's policy, and each new channel would wait for that lookup.
  "grpc.service_config_disable_resolution": 1,
  "grpc.dns_min_time_between_resolutions_ms": 1000,
});

/** A client that talks only to the holder of `peer`'s certificate. */
export const dial = <T>(Client: ClientClass<T>, address: string, peer: Identity, keyring: Keyring): T =>
  new Client(address, mutualTls(keyring), clientOptions(nameOf(peer)));

/** For a program that has no certificate yet. */
export const dialAnonymously = <T>(Client: ClientClass<T>, address: string, peer: Identity, ca: string): T =>
  new Client(address, grpc.credentials.createSsl(Buffer.from(ca)), clientOptions(nameOf(peer)));

/** For a peer that may have no certificate yet. Nothing secret may be sent to it. */
export const dialUnverified = <T>(Client: ClientClass<T>, address: string, keyring: Keyring): T =>
  new Client(address, mutualTls(keyring, { rejectUnauthorized: false }), {
    ...clientOptions("guest.berth"),
    ...STRANGER_OPTIONS,
  });

const listener =
  (asksForCertificate: boolean) =>
  async <T extends grpc.UntypedServiceImplementation>(
    service: grpc.ServiceDefinition<T>,
    implementation: T,
    address: Address,
    keyring: Keyring,
  ): Promise<grpc.Server> => {
    const server = new grpc.Server({ ...SHARED_OPTIONS, ...(!asksForCertificate && STRANGER_OPTIONS) });
    server.addService(service, implementation);
    const provider = providerOf(keyring);
    const tls = grpc.experimental.createCertificateProviderServerCredentials(
      provider,
      asksForCertificate ? provider : null,
      asksForCertificate,
    );
    await promisify(server.bindAsync.bind(server))(formatAddress(address), tls);
    return server;
  };

/** Serves those who hold a certificate of the authority. */
export const serve = listener(true);

/** Serves strangers, on a port of its own so that no unchecked certificate ever reaches `peerOf`. */
export const serveAnyone = listener(false);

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
