import "reflect-metadata";
import { webcrypto } from "node:crypto";
import { isIP } from "node:net";
import * as x509 from "@peculiar/x509";
import type { Credentials } from "./identity.ts";

/** PEM text. */
export interface Authority {
  cert: string;
  key: string;
}

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const DAY_MS = 86_400_000;

const generateKeys = (): Promise<webcrypto.CryptoKeyPair> =>
  webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);

const exportKey = async ({ privateKey }: webcrypto.CryptoKeyPair): Promise<string> =>
  x509.PemConverter.encode(await webcrypto.subtle.exportKey("pkcs8", privateKey), "PRIVATE KEY");

/** Valid from yesterday, for machines whose clocks differ. */
const validFor = (milliseconds: number): { notBefore: Date; notAfter: Date } => ({
  notBefore: new Date(Date.now() - DAY_MS),
  notAfter: new Date(Date.now() + milliseconds),
});

/** The private key as PEM, and the public one as a DER SubjectPublicKeyInfo. */
export async function createKeyPair(): Promise<{ key: string; publicKey: Buffer }> {
  const keys = await generateKeys();
  return {
    key: await exportKey(keys),
    publicKey: Buffer.from(await webcrypto.subtle.exportKey("spki", keys.publicKey)),
  };
}

export async function createAuthority(name: string): Promise<Authority> {
  const keys = await generateKeys();
  const certificate = await x509.X509CertificateGenerator.createSelfSigned({
    name: `CN=${name}`,
    keys,
    signingAlgorithm: ALGORITHM,
    ...validFor(20 * 365 * DAY_MS),
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
    ],
  });
  return { cert: certificate.toString("pem"), key: await exportKey(keys) };
}

/** For one DNS name or IP address, as server and as client. Its holder chooses nothing in it but the key. */
export async function certify(
  authority: Authority,
  name: string,
  publicKey: Uint8Array,
  lifetimeMs: number,
): Promise<string> {
  const signingKey = x509.PemConverter.decodeFirst(authority.key);
  const certificate = await x509.X509CertificateGenerator.create({
    subject: "O=berth",
    issuer: new x509.X509Certificate(authority.cert).subject,
    publicKey: await webcrypto.subtle.importKey("spki", publicKey, ALGORITHM, true, ["verify"]),
    signingKey: await webcrypto.subtle.importKey("pkcs8", signingKey, ALGORITHM, false, ["sign"]),
    signingAlgorithm: ALGORITHM,
    ...validFor(lifetimeMs),
    extensions: [
      new x509.SubjectAlternativeNameExtension([{ type: isIP(name) ? "ip" : "dns", value: name }]),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
      new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth]),
    ],
  });
  return certificate.toString("pem");
}

/** A certificate together with a new key. */
export async function issueCertificate(authority: Authority, name: string, days: number): Promise<Credentials> {
  const { key, publicKey } = await createKeyPair();
  return { ca: authority.cert, cert: await certify(authority, name, publicKey, days * DAY_MS), key };
}
