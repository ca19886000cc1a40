import { groupBy, present, unique } from "../model/collections";
import type { Reason } from "../model/errors";
import { columns, quote, someOf } from "../model/text";

/** Why something that was asked for is not done. */
export interface UnmetRequest {
  readonly reason: Reason;
  readonly profile: string | null;
  readonly message: string;
  readonly gpus: readonly { readonly address: string; readonly model: string; readonly why: string }[];
  readonly hint: string | null;
  /** The VM that it was for, where one command serves many. The message then begins with `forVms` of it. */
  readonly vm?: string;
  /** The hint names nobody's work, so a user without root is shown it too. */
  readonly isForAnyone?: true;
}

export function unmetRequest(
  reason: Reason,
  profile: string | null,
  message: string,
  hint: string | null = null,
): UnmetRequest {
  return { reason, profile, message, gpus: [], hint };
}

/** So many GPUs with one reason share a line. */
const FOLDED_FROM = 3;

/** The reasons for a reader, who should not have to find the one that matters among a dozen that are alike. */
function foldedReasons(gpus: UnmetRequest["gpus"]): UnmetRequest["gpus"] {
  return [...groupBy(gpus, ({ why }) => why)].flatMap(([why, alike]) => {
    if (alike.length < FOLDED_FROM) return alike;
    const address = `${present(alike[0]).address} and ${alike.length - 1} more`;
    return { address, model: someOf(unique(alike.map(({ model }) => model)), 1), why };
  });
}

export function formatUnmetRequest({ message, gpus, hint }: UnmetRequest): string {
  const rows = columns(foldedReasons(gpus).map(({ address, model, why }) => [address, model, why])).map(
    (row) => `  ${row}`,
  );
  return [gpus.length > 0 ? `${message}:` : `${message}.`, ...rows, ...(hint === null ? [] : [hint])].join("\n");
}

export const forVms = (names: readonly string[]): string =>
  `${names.length > 1 ? "VMs" : "VM"} ${someOf(names.map(quote), 6)}: `;

/** VMs that were refused for one reason share its text. */
export function formatUnmetRequests(all: readonly UnmetRequest[]): string[] {
  const textOf = (unmet: UnmetRequest): string =>
    formatUnmetRequest(unmet).slice(unmet.vm === undefined ? 0 : forVms([unmet.vm]).length);
  return [...groupBy(all, (unmet) => (unmet.vm === undefined ? unmet : textOf(unmet))).values()].map((alike) => {
    const vms = alike.flatMap(({ vm }) => vm ?? []);
    return (vms.length > 0 ? forVms(vms) : "") + textOf(present(alike[0]));
  });
}
