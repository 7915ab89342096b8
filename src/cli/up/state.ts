import { generateKeyPairSync, randomBytes } from "node:crypto";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { createAuthority, issueCertificate } from "../../rpc/certificates.ts";
import { CREDENTIAL_FILES, type Credentials } from "../../rpc/identity.ts";
import { StoredFile, writeAtomically } from "../../runtime/stored.ts";
import { freePort } from "../../runtime/ports.ts";

const stateSchema = z.object({
  authority: z.object({ cert: z.string(), key: z.string() }),
  tokens: z.object({ admin: z.string(), operator: z.string(), gateway: z.string() }),
  serviceAccountKey: z.string(),
  apiServerPort: z.int(),
});

/** What must stay the same from one `berth up` to the next, so that clients need no new settings. */
export type UpState = z.infer<typeof stateSchema>;

/** They are issued afresh at every start, so this only has to outlast one run. */
const CERTIFICATE_DAYS = 3650;

export async function openState(stateDir: string): Promise<UpState> {
  const file = new StoredFile(join(stateDir, "state.json"), 1, stateSchema);
  const saved = await file.read();
  const state = { ...(saved ?? (await createState())), apiServerPort: await freePort(saved?.apiServerPort) };
  if (state.apiServerPort !== saved?.apiServerPort) await file.write(state);
  return state;
}

async function createState(): Promise<Omit<UpState, "apiServerPort">> {
  const token = (): string => `berth-${randomBytes(24).toString("hex")}`;
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return {
    authority: await createAuthority("berth"),
    tokens: { admin: token(), operator: token(), gateway: token() },
    serviceAccountKey: privateKey.export({ type: "sec1", format: "pem" }).toString(),
  };
}

/** Writes a certificate for `name`, and returns its folder. */
export async function writeCredentials(stateDir: string, { authority }: UpState, name: string): Promise<string> {
  const dir = join(stateDir, "tls", name);
  await mkdir(dir, { recursive: true, mode: 0o700 });
  const credentials = await issueCertificate(authority, name, CERTIFICATE_DAYS);
  const parts = Object.keys(CREDENTIAL_FILES) as (keyof Credentials)[];
  await Promise.all(parts.map((part) => writeAtomically(join(dir, CREDENTIAL_FILES[part]), credentials[part])));
  return dir;
}
