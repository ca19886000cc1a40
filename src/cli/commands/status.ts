import { stripVTControlCharacters } from "node:util";
import { despiteDamage, reading } from "../../engine/observe/reading";
import type { Finding } from "../../findings/finding";
import type { HostStatus } from "../../findings/status";
import { formatSize } from "../../model/quantities";
import { plural } from "../../model/text";
import { command, JSON_FLAG } from "../command";
import { findingLines } from "../findings";
import { fold } from "../fold";
import { teamLines, waiterLines } from "../teams";
import type { Terminal } from "../terminal";
import { bar, BAR_WIDTH } from "./gpus";

/** With eight GPUs above them, so many lines of findings fill a screen of 24. */
const FINDING_LINES = 12;
const COLUMNS = 80;

/** The first is shown however long it is. */
function linesThatFit(terminal: Terminal, findings: readonly Finding[], most: number): string[] {
  const lines: string[] = [];
  for (const [index, finding] of findings.entries()) {
    const own = findingLines(terminal, finding);
    if (index > 0 && lines.length + own.length > most)
      return [...lines, `... and ${plural(findings.length - index, "more finding")}. See: vgpuctl doctor`];
    lines.push(...own);
  }
  return lines.length > 0 ? lines : [terminal.paint("green", "Nothing is wrong.")];
}

/** The bars, and then the models' names, give way to keep a row within 80 columns. */
async function gpuLines(terminal: Terminal, gpus: HostStatus["gpus"]): Promise<string[]> {
  const table = (barWidth: number, modelWidth = Infinity): Promise<string[]> =>
    terminal.tableLines(
      ["GPU", "MODEL", "MEMORY", "USED", "DEVICES", "STATUS"],
      gpus.map((gpu) => {
        const { address, model, memoryMiB, devices } = gpu;
        const name = model.length > modelWidth ? `${model.slice(0, modelWidth - 3)}...` : model;
        return [address, name, memoryMiB && formatSize(memoryMiB), bar(gpu, barWidth), devices, gpu.status];
      }),
    );
  const full = await table(BAR_WIDTH);
  const excess = Math.max(...full.map((line) => stripVTControlCharacters(line).length)) - COLUMNS;
  if (excess <= 0) return full;
  const ofBar = Math.min(excess, BAR_WIDTH / 2);
  return table(BAR_WIDTH - ofBar, Math.max(...gpus.map(({ model }) => model.length)) - (excess - ofBar));
}

export async function printStatus(
  terminal: Terminal,
  { gpus, findings, teams, waiting }: HostStatus,
  viewer?: string,
): Promise<void> {
  if (gpus.length > 0) terminal.print(...(await gpuLines(terminal, gpus)), "");
  const shared = [...teamLines(teams), ...waiterLines(waiting, viewer)].flatMap((line) => fold(line, terminal.width));
  // A user is shown no findings, which is not to say that there are none.
  if (viewer !== undefined) return terminal.print(...shared);
  const below = shared.length > 0 ? ["", ...shared] : [];
  terminal.print(...linesThatFit(terminal, findings, FINDING_LINES - below.length), ...below);
}

export const status = command({
  name: "status",
  summary: "Show how full each GPU is, what is wrong, and who is waiting",
  details: "It waits neither for a slow driver nor for another command, and exits 0 whatever it finds.",
  flags: JSON_FLAG,
  examples: [
    ["status", "The command to type first"],
    ["status --json", "For a program, with every VM and device that a finding hits"],
  ],
  async run({ json }, { host, terminal, withoutRoot }) {
    const [{ impatient }, { hostStatus }] = await Promise.all([
      import("../../findings"),
      import("../../findings/status"),
    ]);
    const found = await reading(despiteDamage(impatient(host)), hostStatus);
    if (json) terminal.json(found);
    else await printStatus(terminal, found, host.viewer?.user);
    if (withoutRoot) terminal.say(withoutRoot);
  },
});
