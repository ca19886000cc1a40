import { parseDuration } from "./quantities";

/** Milliseconds since the epoch; `until` is not included. */
export interface Period {
  readonly from: number;
  readonly until: number;
}

export const ALL_TIME: Period = { from: 0, until: Number.MAX_SAFE_INTEGER };

const WEEKDAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];
const ISO_TIME = /^(\d{4})[-/](\d\d)[-/](\d\d)(?:[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|utc|[+-]\d\d:?\d\d)?)?$/;

function wholeDay(year: number, month: number, day: number): Period {
  return { from: new Date(year, month, day).getTime(), until: new Date(year, month, day + 1).getTime() };
}

const instant = (time: number): Period | null => (Number.isNaN(time) ? null : { from: time, until: time + 1 });

/** An ISO date or time, in local time unless it names a zone. A date alone is that whole day. */
export function parseIsoPeriod(text: string): Period | null {
  const [, year, month, day, clock, zone = ""] = ISO_TIME.exec(text.trim().toLowerCase()) ?? [];
  if (year === undefined) return null;
  const date = wholeDay(Number(year), Number(month) - 1, Number(day));
  // Date rolls 30 February over into March.
  if (new Date(date.from).getMonth() !== Number(month) - 1) return null;
  if (clock === undefined) return date;
  return instant(Date.parse(`${year}-${month}-${day}T${clock}${/^[zu]/.test(zone) ? "Z" : zone}`));
}

/** An ISO date or time, `today`, `yesterday`, `last tuesday` or `3h ago`. */
export function parsePeriod(text: string, now: number): Period | null {
  const words = text.trim().toLowerCase();
  const today = new Date(now);
  const daysAgo = (days: number): Period => wholeDay(today.getFullYear(), today.getMonth(), today.getDate() - days);
  if (words === "now") return instant(now);
  if (words === "today") return daysAgo(0);
  if (words === "yesterday") return daysAgo(1);
  const dayName = words.replace(/^last\s+/, "");
  const weekday = WEEKDAYS.findIndex((name) => name === dayName || name.slice(0, 3) === dayName);
  if (weekday >= 0) return daysAgo((today.getDay() - weekday + 7) % 7 || 7);
  const ago = /^\d+$/.test(words) ? null : parseDuration(words.replace(/\s*ago$/, ""));
  return ago === null ? parseIsoPeriod(words) : instant(now - ago);
}
