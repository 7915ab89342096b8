/** One word for a POSIX shell, which expands nothing in it. */
const quote = (word: string): string => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** A command line. Variables without a value are left out. */
export const shellCommand = (env: Record<string, string | undefined>, words: readonly string[]): string =>
  [
    ...Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : [`${name}=${quote(value)}`])),
    ...words.map(quote),
  ].join(" ");
