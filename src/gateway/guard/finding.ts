export interface Finding {
  /** An error keeps it from running as asked. With a warning it runs, and worse than it might. */
  severity: "error" | "warning";
  code: string;
  cause: string;
  figures: Record<string, number | null>;
  fix: string;
}

/** What every guard tool returns, beside its own figures. */
export interface Verdict {
  findings: Finding[];
  /** Why whatever is null could not be determined. */
  undetermined: string[];
  /** What the result takes for granted. */
  notes: string[];
}

const findingOf =
  (severity: Finding["severity"]) =>
  (code: string, cause: string, figures: Finding["figures"], fix: string): Finding => ({
    severity,
    code,
    cause,
    figures,
    fix,
  });

export const error = findingOf("error");
export const warning = findingOf("warning");

export const hasError = (findings: readonly Finding[]): boolean =>
  findings.some(({ severity }) => severity === "error");

/** One sentence of alternatives. */
export function either(fixes: readonly (string | false | undefined)[]): string {
  const text = fixes.filter(Boolean).join(", or ");
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}
