const MIB_PER_UNIT: Readonly<Record<string, number>> = { k: 1 / 1024, m: 1, g: 1024, t: 1024 * 1024 };

/**
 * MiB in `2G`, `2 GB` or `2048 MiB`. Every unit is binary, as GPU vendors mean it.
 * A comma before three digits groups thousands; before one or two it is a decimal mark.
 */
export function parseSize(text: string): number | null {
  const plain = text
    .trim()
    .toLowerCase()
    .replace(/(?<=^[1-9]\d{0,2})[,\s_'](?=\d{3}(?!\d))/, "")
    .replace(/,(?=\d{1,2}(?!\d))/, ".");
  const [, amount, unit] = /^(\d{1,9}(?:\.\d{1,2})?|0\.\d{1,6})\s*([kmgt])i?b?$/.exec(plain) ?? [];
  const factor = MIB_PER_UNIT[unit ?? ""];
  return factor === undefined ? null : Math.ceil(Number(amount) * factor);
}

export function formatSize(mib: number): string {
  return mib >= 1024 && mib % 256 === 0 ? `${mib / 1024} GiB` : `${mib} MiB`;
}

const TIME_UNITS: readonly (readonly [RegExp, number])[] = [
  [/^(?:ms|msecs?|milliseconds?)$/, 1],
  [/^(?:|s|secs?|seconds?)$/, 1000],
  [/^(?:m|mins?|minutes?)$/, 60_000],
  [/^(?:h|hrs?|hours?)$/, 3_600_000],
  [/^(?:d|days?)$/, 86_400_000],
  [/^(?:w|weeks?)$/, 604_800_000],
];

/** Milliseconds in `10s`, `500 ms` or `2 days`. A bare number is seconds. */
export function parseDuration(text: string): number | null {
  const [, amount, unit] = /^(\d{1,9}(?:\.\d+)?)\s*([a-z]*)$/.exec(text.trim().toLowerCase()) ?? [];
  const factor = unit === undefined ? undefined : TIME_UNITS.find(([name]) => name.test(unit))?.[1];
  return factor === undefined ? null : Math.round(Number(amount) * factor);
}
