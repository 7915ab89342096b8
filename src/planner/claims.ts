/** Bytes by device id. One claim may span devices. */
export type Claim = Readonly<Record<string, number>>;

export const NO_CLAIM: Claim = {};

export const bytesOn = (claim: Claim, device: string): number => claim[device] ?? 0;

function combine(base: Claim, others: readonly Claim[], sign: 1 | -1): Claim {
  const result = { ...base };
  for (const other of others) {
    for (const [device, bytes] of Object.entries(other)) result[device] = bytesOn(result, device) + sign * bytes;
  }
  return result;
}

export const plus = (base: Claim, others: readonly Claim[]): Claim => combine(base, others, 1);

export const minus = (base: Claim, others: readonly Claim[]): Claim => combine(base, others, -1);

/** The first device on which `free` does not cover `need`. */
export const shortDevice = (need: Claim, free: Claim): string | undefined =>
  Object.keys(need).find((device) => bytesOn(need, device) > bytesOn(free, device));

export const fits = (need: Claim, free: Claim): boolean => shortDevice(need, free) === undefined;
