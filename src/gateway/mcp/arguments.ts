import { z } from "zod";
import { objectName } from "../../api/fields.ts";

// The arguments that many tools take.

export const model = z.string().min(1).max(512).describe("A name or alias from list_models, or namespace/name.");
export const node = objectName.describe("Only this node.").optional();
export const scope = z.strictObject({ node, device: z.string().max(128).describe("Only this device.").optional() });
