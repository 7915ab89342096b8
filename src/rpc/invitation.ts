import { hash, randomBytes, X509Certificate } from "node:crypto";
import { z } from "zod";
import { addressSchema } from "../api/gpu-node.ts";
import { GROUP } from "../api/resource.ts";

/** All that a machine outside the cluster needs in order to join. */
export const invitationSchema = z.object({
  node: z.string(),
  /** Its GpuNode's `spec.address`. */
  address: addressSchema,
  /** Tells it that a caller is this cluster's operator. */
  ca: z.string(),
  /** Good for one use. */
  secret: z.string(),
});

export type Invitation = z.infer<typeof invitationSchema>;

/** The Secret in Berth's namespace that holds the hash of a guest's invitation, and after that of its own token. */
export const MEMBERSHIP = {
  type: `${GROUP}/membership`,
  nameFor: (node: string): string => `berth-guest-${node}`,
};

const PREFIX = "berth-join";

export const createSecret = (): string => randomBytes(32).toString("base64url");

export const hashSecret = (secret: string): string => hash("sha256", secret);

export const encodeInvitation = ({ node, address, ca, secret }: Invitation): string =>
  [
    PREFIX,
    node,
    Buffer.from(address).toString("base64url"),
    secret,
    new X509Certificate(ca).raw.toString("base64url"),
  ].join(":");

export function decodeInvitation(text: string): Invitation {
  // A terminal may have broken the line.
  const [prefix, node, address = "", secret, ca = ""] = text.replace(/\s/g, "").split(":");
  try {
    z.literal(PREFIX).parse(prefix);
    const pem = new X509Certificate(Buffer.from(ca, "base64url")).toString();
    return invitationSchema.parse({ node, address: Buffer.from(address, "base64url").toString(), secret, ca: pem });
  } catch (error) {
    throw new Error("The invitation is cut short or damaged. Copy all that `berth invite` printed.", { cause: error });
  }
}
