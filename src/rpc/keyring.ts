import { X509Certificate } from "node:crypto";
import { Changes } from "../runtime/time.ts";
import type { Credentials } from "./identity.ts";

/** A program's present credentials. New connections take them from here, and open ones are not disturbed. */
export class Keyring {
  readonly changes = new Changes();
  private validUntil: number;

  constructor(private credentials: Credentials) {
    this.validUntil = validityOf(credentials);
  }

  get current(): Credentials {
    return this.credentials;
  }

  get remainingMs(): number {
    return this.validUntil - Date.now();
  }

  get isValid(): boolean {
    return this.remainingMs > 0;
  }

  replace(credentials: Credentials): void {
    this.validUntil = validityOf(credentials);
    this.credentials = credentials;
    this.changes.notify();
  }
}

/** A program that is not yet enrolled holds a self-signed certificate, which is valid for no one. */
function validityOf({ cert }: Credentials): number {
  const certificate = new X509Certificate(cert);
  return certificate.ca && certificate.verify(certificate.publicKey) ? 0 : Date.parse(certificate.validTo);
}
