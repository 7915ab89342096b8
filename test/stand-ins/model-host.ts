import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:https";
import { createAuthority, issueCertificate } from "../../src/rpc/certificates.ts";

const COMMIT = "c".repeat(40);

/**
 * Two HTTPS servers: a hub that answers as Hugging Face does, and the file host that it redirects to.
 * A file's `fault(request, response)` returns true if it has answered.
 */
export async function startModelHost(address = "127.0.0.1") {
  const credentials = await issueCertificate(await createAuthority("model host"), address, 2);
  const files = new Map();
  const requests = [];
  const listen = async (host, handle) => {
    const server = createServer(credentials, (request, response) => {
      requests.push({ ...request.headers, host, path: request.url });
      handle(request, response, decodeURIComponent(request.url.split("?")[0]));
    });
    await once(server.listen(0, address), "listening");
    return { server, url: `https://${address}:${server.address().port}` };
  };

  const store = await listen("store", (request, response, path) => {
    const file = files.get(path.slice(1));
    if (!file) return response.writeHead(404).end();
    if (file.fault?.(request, response)) return;
    const [, from, to] = /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? "") ?? [];
    const etag = `"${hash("md5", file.data)}"`;
    const isRange = from !== undefined && !file.ignoresRanges && (request.headers["if-range"] ?? etag) === etag;
    const part = isRange ? file.data.subarray(Number(from), to ? Number(to) + 1 : undefined) : file.data;
    const range = isRange && { "content-range": `bytes ${from}-${Number(from) + part.length - 1}/${file.data.length}` };
    response.writeHead(isRange ? 206 : 200, { "content-length": part.length, etag, ...range });
    // Requests for the header have an end, and the download's have none.
    if (file.send && !to) file.send(response, part);
    else response.end(part);
  });

  const hub = await listen("hub", (request, response, path) => {
    const [, listed] = /^\/api\/models\/(.+)\/tree\/main$/.exec(path) ?? [];
    const [, repo = listed, name] = /^\/(.+)\/resolve\/\w+\/(.+)$/.exec(path) ?? [];
    const inRepo = [...files].filter(([key]) => key.startsWith(`${repo}/`));
    if (inRepo.length === 0) return response.writeHead(401, { "x-error-code": "RepoNotFound" }).end();
    const { token } = inRepo[0][1];
    if (token && request.headers.authorization !== `Bearer ${token}`)
      return response.writeHead(401, { "x-error-code": "GatedRepo" }).end();
    if (listed) {
      // One file to a page.
      const page = Number(new URL(request.url, hub.url).searchParams.get("page"));
      if (page + 1 < inRepo.length) response.setHeader("link", `<${hub.url}${path}?page=${page + 1}>; rel="next"`);
      return response.end(JSON.stringify([{ type: "file", path: inRepo[page][0].slice(repo.length + 1) }]));
    }
    const file = files.get(`${repo}/${name}`);
    if (!file) return response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
    const facts = {
      "x-repo-commit": COMMIT,
      "x-linked-size": file.data.length,
      "x-linked-etag": `"${hash("sha256", file.data)}"`,
    };
    response.writeHead(302, { ...facts, location: `${store.url}/${repo}/${name}` }).end();
  });

  return {
    ca: credentials.ca,
    hubUrl: hub.url,
    storeUrl: store.url,
    requests,
    add(path, data, behaviour = {}) {
      files.set(path, { data, ...behaviour });
      return files.get(path);
    },
    close() {
      for (const { server } of [hub, store]) server.close().closeAllConnections();
    },
  };
}
