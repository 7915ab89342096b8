import { z } from "zod";
import { DURATION, DURATION_HINT, QUANTITY, QUANTITY_HINT } from "./units.ts";

export interface CelRule {
  rule: string;
  message: string;
}

export const celRules = (...rules: CelRule[]): Record<string, CelRule[]> => ({ "x-kubernetes-validations": rules });

/** A pattern that `kubectl apply` reports in words. A plain `pattern` would show the user a regular expression. */
export function patterned(pattern: RegExp, hint: string, maxLength: number): z.ZodString {
  const message = `must be ${hint}`;
  return z
    .string()
    .max(maxLength)
    .refine((text) => pattern.test(text), message)
    .meta(celRules({ rule: `self.matches(r'${pattern.source}')`, message }));
}

export const duration = patterned(DURATION, DURATION_HINT, 32);

export const objectName = patterned(
  /^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/,
  "a Kubernetes name: lower-case letters, digits, - and .",
  253,
);

export const quantity = z.union([z.int(), z.string()]).meta({
  "x-kubernetes-int-or-string": true,
  maxLength: 32,
  ...celRules({
    rule: `type(self) == int ? self >= 0 : self.matches(r'${QUANTITY.source}')`,
    message: `must be ${QUANTITY_HINT}`,
  }),
});

export const bytes = z.int().min(0);
