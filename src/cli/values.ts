import { Failure } from "../model/errors";
import { parsePeriod, type Period } from "../model/period";
import { parseDuration } from "../model/quantities";
import { quote } from "../model/text";

// Flags' values, as they were typed.

export function wholeNumber(flag: string, text: string, min: number, max: number): number {
  if (/^\d+$/.test(text.trim()) && Number(text) >= min && Number(text) <= max) return Number(text);
  throw new Failure("usage", `--${flag} takes a whole number from ${min} to ${max}, not ${quote(text)}.`);
}

/** In milliseconds. */
export function duration(flag: string, text: string): number {
  const ms = parseDuration(text);
  if (ms === null) throw new Failure("usage", `--${flag} takes a time such as 90s, 5m or 2h, not ${quote(text)}.`);
  return ms;
}

export function periodOf(flag: string, text: string): Period {
  const period = parsePeriod(text, Date.now());
  if (period) return period;
  throw new Failure(
    "usage",
    `--${flag} takes a time such as 2026-03-17, "2026-03-17 14:30", "last tuesday" or "3h ago", not ${quote(text)}.`,
  );
}

export const commaList = (text = ""): string[] => text.split(/[,;]/).flatMap((word) => word.trim() || []);
