import type { Host, ProgramOptions } from "../../host/host";
import { complaint } from "../../host/programs";
import { errorCode, Failure } from "../../model/errors";
import type { Gpu } from "../../model/gpu";
import { BootState, type EntryKind } from "../../state/boot-state";
import { field, parseSupportedTypes, type SupportedType } from "./smi-output";

const TIMEOUT_MS = 30_000;

/**
 * Runs nvidia-smi and returns what `parse` makes of its output. It exits 0 on some failures and nonzero on some empty
 * answers, so the output decides.
 */
export async function query<Value>(
  host: Host,
  args: readonly string[],
  parse: (stdout: string) => Value | null,
  limits: Pick<ProgramOptions, "timeoutMs" | "signal"> = {},
): Promise<Value> {
  const result = await host.run("nvidia-smi", args, { timeoutMs: TIMEOUT_MS, ...limits, readOnly: true });
  const value = parse(result.stdout);
  if (value !== null) return value;
  throw new Failure(
    "failed",
    `nvidia-smi ${args.join(" ")} gave an answer that vgpuctl does not know: ${complaint(result)}`,
  );
}

/** For a query to which a list without entries is no answer. */
export const unlessEmpty =
  <List extends readonly unknown[] | ReadonlyMap<unknown, unknown>>(parse: (stdout: string) => List) =>
  (stdout: string): List | null => {
    const list = parse(stdout);
    return [...list].length > 0 ? list : null;
  };

/** Makes a change, and returns what nvidia-smi said. The caller checks the outcome with a query. */
export async function change(host: Host, args: readonly string[]): Promise<string> {
  return `nvidia-smi ${args.join(" ")} said: ${complaint(await host.run("nvidia-smi", args, { timeoutMs: TIMEOUT_MS }))}`;
}

export function supportedTypes(host: Host, address: string): Promise<SupportedType[]> {
  return query(host, ["vgpu", "-s", "-v", "-i", address], unlessEmpty(parseSupportedTypes));
}

/** Asked once a boot: a GPU that is passed through is hidden from nvidia-smi. */
async function remembered<Value>(
  host: Host,
  kind: EntryKind<Value>,
  subject: string,
  learn: () => Promise<Value>,
): Promise<Value> {
  const bootState = new BootState(host.files);
  const known = bootState.read(kind, subject);
  if (known !== null) return known;
  const value = await learn();
  bootState.write(kind, subject, value);
  return value;
}

/** The most of each type that one VM may have. Without nvidia-smi nothing is known, and the driver has the last word. */
export async function limitsPerVm(host: Host, { address }: Gpu): Promise<Record<string, number>> {
  try {
    return await remembered(host, { name: "per-vm" }, address, async () => {
      const fractions = await query(host, ["-q", "-i", address], (text) =>
        field(text, "Product Name") ? (field(text, "Fractional Multi-vGPU") ?? "") : null,
      );
      const types = await supportedTypes(host, address);
      return Object.fromEntries(
        types.flatMap(({ id, max, perVm }) =>
          fractions === "Not Supported" && max > 1 ? [[id, 1]] : perVm === null ? [] : [[id, perVm]],
        ),
      );
    });
  } catch (error) {
    if (errorCode(error) === "ENOENT") return {};
    throw error;
  }
}
