import type { Reason } from "../model/errors";
import { columns } from "../model/text";

/** Why something that was asked for is not done. */
export interface UnmetRequest {
  readonly reason: Reason;
  readonly profile: string | null;
  readonly message: string;
  readonly gpus: readonly { readonly address: string; readonly model: string; readonly why: string }[];
  readonly hint: string | null;
}

export function unmetRequest(
  reason: Reason,
  profile: string | null,
  message: string,
  hint: string | null = null,
): UnmetRequest {
  return { reason, profile, message, gpus: [], hint };
}

export function formatUnmetRequest({ message, gpus, hint }: UnmetRequest): string {
  const rows = columns(gpus.map(({ address, model, why }) => [address, model, why])).map((row) => `  ${row}`);
  return [gpus.length > 0 ? `${message}:` : `${message}.`, ...rows, ...(hint === null ? [] : [hint])].join("\n");
}
