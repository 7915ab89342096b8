export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

/** More than any machine has. Larger figures are cut to it, so that their sums stay exact and fit the protocol. */
export const MAX_BYTES = 2 ** 50;

const BYTES_PER: Record<string, number> = { k: 1e3, M: 1e6, G: 1e9, T: 1e12, Ki: 1024, Mi: MiB, Gi: GiB, Ti: 2 ** 40 };
const MILLISECONDS_PER: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

export const QUANTITY = /^([0-9]+(?:[.][0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$/;
export const QUANTITY_HINT = "a size such as 512Mi, 1.5Gi or 8G";
export const DURATION = /^([0-9]+([.][0-9]+)?(ms|s|m|h))+$/;
export const DURATION_HINT = "a duration such as 90s, 30m or 1h30m";

/** Bytes in a Kubernetes quantity. */
export function parseQuantity(quantity: string | number): number {
  const match = QUANTITY.exec(String(quantity));
  if (!match) throw new Error(`"${quantity}" is not ${QUANTITY_HINT}.`);
  return Math.min(Math.round(Number(match[1]) * (BYTES_PER[match[2] ?? ""] ?? 1)), MAX_BYTES);
}

/** Milliseconds in a Kubernetes duration. */
export function parseDuration(duration: string): number {
  if (!DURATION.test(duration)) throw new Error(`"${duration}" is not ${DURATION_HINT}.`);
  const parts = [...duration.matchAll(/([0-9.]+)([a-z]+)/g)];
  return Math.round(sum(parts, ([, count, unit = ""]) => Number(count) * (MILLISECONDS_PER[unit] ?? 0)));
}

export function formatBytes(bytes: number): string {
  if (bytes >= GiB) return `${Number((bytes / GiB).toFixed(2))} GiB`;
  if (bytes >= MiB) return `${Number((bytes / MiB).toFixed(bytes < 10 * MiB ? 1 : 0))} MiB`;
  return bytes >= 1024 ? `${Math.round(bytes / 1024)} KiB` : `${bytes} B`;
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds < 1000) return `${Math.round(milliseconds)}ms`;
  const seconds = Math.round(milliseconds / 100) / 10;
  return seconds % 60 === 0 ? `${seconds / 60}m` : `${seconds}s`;
}

export const sum = <T>(items: readonly T[], amount: (item: T) => number): number =>
  items.reduce((total, item) => total + amount(item), 0);

/** The first few names, so that a message stays short on a large fleet. */
export const formatList = (names: readonly string[], most = 10): string =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
