import { Failure } from "../model/errors";
import { parseDuration } from "../model/quantities";
import { quote } from "../model/text";

/** Milliseconds in a flag's value. */
export function duration(flag: string, text: string): number {
  const ms = parseDuration(text);
  if (ms === null) throw new Failure("usage", `--${flag} takes a time such as 90s, 5m or 2h, not ${quote(text)}.`);
  return ms;
}
