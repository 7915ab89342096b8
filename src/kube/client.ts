import type { IncomingMessage } from "node:http";
import { Agent, request, type RequestOptions } from "node:https";
import { json, text } from "node:stream/consumers";
// The package's index loads every generated API, which doubles a program's start-up time.
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import type { Kind, KubeObject, ObjectRef } from "../api/resource.ts";
import { responseTo } from "../runtime/http.ts";

const REQUEST_TIMEOUT_MS = 10_000;

/** A refusal by the API server. */
export class KubeError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** For `catch`: the given statuses become undefined, and any other failure stays one. */
export const ignoreStatus =
  (...statuses: number[]) =>
  (error: unknown): undefined => {
    if (!(error instanceof KubeError && statuses.includes(error.status))) throw error;
  };

export interface Page<T> {
  items: T[];
  metadata: { resourceVersion: string; continue?: string };
}

export type Draft = { metadata?: object } & Record<string, unknown>;

/** Narrows a list or a watch. */
export interface Selection {
  namespace?: string;
  labelSelector?: string;
  fieldSelector?: string;
  /** Leaves out all but `metadata`, which for a Node is most of it. */
  metadataOnly?: boolean;
}

interface Call {
  accept?: string;
  method?: string;
  body?: unknown;
  contentType?: string;
  signal?: AbortSignal;
}

function pathOf({ apiVersion, plural }: Kind<unknown>, { namespace, name }: Partial<ObjectRef> = {}): string {
  const root = apiVersion.includes("/") ? `/apis/${apiVersion}` : `/api/${apiVersion}`;
  const segments = [...(namespace ? ["namespaces", namespace] : []), plural, ...(name ? [name] : [])];
  return [root, ...segments.map(encodeURIComponent)].join("/");
}

const selectors = ({ labelSelector = "", fieldSelector = "" }: Selection): Record<string, string> => ({
  labelSelector,
  fieldSelector,
});

const acceptFor = ({ metadataOnly }: Selection, kind: string): string | undefined =>
  metadataOnly ? `application/json;as=${kind};g=meta.k8s.io;v=v1` : undefined;

/** The API server, with the library's credentials, but with reused connections and a deadline on every call. */
export class KubeClient {
  private readonly config = new KubeConfig();
  private readonly agent = new Agent({ keepAlive: true });

  /** Without a path: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account. */
  constructor(kubeconfig?: string) {
    if (kubeconfig) this.config.loadFromFile(kubeconfig);
    else this.config.loadFromDefault();
  }

  get<T>(kind: Kind<T>, ref: ObjectRef): Promise<T | undefined> {
    return this.call<T>(pathOf(kind, ref), {}).catch(ignoreStatus(404));
  }

  /** All objects of a kind, and the version from which to watch them. */
  async list<T>(kind: Kind<T>, selection: Selection = {}): Promise<Page<T>> {
    const items: T[] = [];
    for (let next = ""; ;) {
      const query = new URLSearchParams({ ...selectors(selection), limit: "500", continue: next });
      const page = await this.call<Omit<Page<T>, "items"> & { items: T[] | null }>(
        `${pathOf(kind, selection)}?${query.toString()}`,
        { accept: acceptFor(selection, "PartialObjectMetadataList") },
      );
      items.push(...(page.items ?? []));
      if (!page.metadata.continue) return { items, metadata: page.metadata };
      next = page.metadata.continue;
    }
  }

  create<T>(kind: Kind<T>, draft: Draft, namespace?: string): Promise<T> {
    return this.call(pathOf(kind, { namespace }), { method: "POST", body: withKind(kind, draft) });
  }

  /** Server-side apply, taking over any field that another manager set. */
  apply<T>(kind: Kind<T>, draft: Draft & { metadata: ObjectRef }): Promise<T> {
    const path = `${pathOf(kind, draft.metadata)}?fieldManager=berth&force=true`;
    return this.call(path, {
      method: "PATCH",
      contentType: "application/apply-patch+yaml",
      body: withKind(kind, draft),
    });
  }

  /** A merge patch. With `metadata.resourceVersion` in it, it fails with 409 if the object has changed. */
  patch<T>(kind: Kind<T>, ref: ObjectRef, patch: object): Promise<T> {
    const path = `${pathOf(kind, ref)}?fieldManager=berth`;
    return this.call(path, { method: "PATCH", contentType: "application/merge-patch+json", body: patch });
  }

  /** Replaces the status, unless the object is gone. It fails on a newer object of the same name. */
  async writeStatus<T extends KubeObject & { status?: object }>(
    kind: Kind<T>,
    object: T,
    status: T["status"],
  ): Promise<void> {
    const body = [
      { op: "test", path: "/metadata/uid", value: object.metadata.uid },
      { op: "add", path: "/status", value: status },
    ];
    const path = `${pathOf(kind, object.metadata)}/status?fieldManager=berth-operator`;
    await this.call(path, { method: "PATCH", contentType: "application/json-patch+json", body }).catch(
      ignoreStatus(404),
    );
  }

  /** Returns whether there was anything to delete. */
  async delete(kind: Kind<unknown>, ref: ObjectRef): Promise<boolean> {
    return (await this.call(pathOf(kind, ref), { method: "DELETE" }).catch(ignoreStatus(404))) !== undefined;
  }

  /** A stream of watch events, one JSON object to a line. */
  watch(
    kind: Kind<unknown>,
    query: Record<string, string>,
    signal: AbortSignal,
    selection: Selection = {},
  ): Promise<IncomingMessage> {
    const search = new URLSearchParams({ watch: "true", ...selectors(selection), ...query }).toString();
    const accept = acceptFor(selection, "PartialObjectMetadata");
    return this.send(`${pathOf(kind, selection)}?${search}`, { signal, accept });
  }

  /** Fails unless the API server serves the path. */
  async ping(path: string): Promise<true> {
    await text(await this.send(path, {}));
    return true;
  }

  private async call<T>(path: string, call: Call): Promise<T> {
    return (await json(await this.send(path, call))) as T;
  }

  private async send(
    path: string,
    { method, body, accept = "application/json", contentType = "application/json", signal }: Call,
  ): Promise<IncomingMessage> {
    const server = this.config.getCurrentCluster()?.server;
    if (!server) throw new Error("The kubeconfig has no current cluster.");
    const options: RequestOptions = { method, headers: { accept, "content-type": contentType } };
    await this.config.applyToHTTPSOptions(options);
    const outgoing = request(server.replace(/\/$/, "") + path, {
      ...options,
      // The library makes a new agent for each request. Only a proxy's is worth keeping.
      agent: this.config.getCurrentCluster()?.proxyUrl ? options.agent : this.agent,
      signal: signal ?? AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    const response = await responseTo(outgoing.end(body === undefined ? undefined : JSON.stringify(body)));
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    const isJson = response.headers["content-type"] === "application/json";
    throw new KubeError(
      status,
      isJson ? ((await json(response)) as { message: string }).message : await text(response),
    );
  }
}

const withKind = ({ apiVersion, kind }: Kind<unknown>, draft: Draft): object => ({ apiVersion, kind, ...draft });
