import { hash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { fetchMicromamba } from "./micromamba.ts";

test("micromamba is kept only if it has the published hash, and otherwise one line says what to install", async () => {
  vi.stubEnv("NO_PROXY", "127.0.0.1");
  let program = "tampered";
  const server = createServer(({ url }, response) =>
    response.end(url.endsWith(".sha256") ? `${hash("sha256", "genuine")}\n` : program),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const dir = mkdtempSync(join(tmpdir(), "berth-test-"));
  onTestFinished(() => rmSync(dir, { recursive: true }) ?? server.close());
  const path = join(dir, "micromamba");
  const fetch = () => fetchMicromamba(path, new AbortController().signal, `http://127.0.0.1:${server.address().port}`);

  await expect(fetch()).rejects.toThrow(
    /^micromamba could not be fetched \(its hash is wrong\)\. Install micromamba, .*$/,
  );
  expect(existsSync(path)).toBe(false);
  program = "genuine";
  await fetch();
  expect(readFileSync(path, "utf8")).toBe("genuine");
});
