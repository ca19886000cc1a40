import { despiteDamage, reading } from "../../engine/observe/reading";
import type { CheckResult } from "../../findings";
import { Failure } from "../../model/errors";
import { printable } from "../../model/text";
import { command, JSON_FLAG } from "../command";
import { affected, findingLines, labelOf } from "../findings";
import type { Terminal } from "../terminal";

/** This shape is the JSON that programs read. */
function entriesOf({ check, findings, allIsWell }: CheckResult): object[] {
  if (findings.length === 0 && allIsWell) return [{ check, status: "ok", message: allIsWell, fix: null }];
  return findings.map((finding) => {
    const { severity: status, message, fix } = finding;
    return { check, status, message: [message, ...affected(finding)].join(" "), fix };
  });
}

function linesOf(terminal: Terminal, { check, findings, allIsWell }: CheckResult): string[] {
  if (findings.length === 0 && allIsWell) return [labelOf(terminal, "ok", check)[0] + allIsWell];
  return findings.flatMap((finding) => findingLines(terminal, finding, check));
}

export const doctor = command({
  name: "doctor",
  summary: "Check the host, and say how to fix each fault",
  details: "It exits 1 if it finds a fault, and 0 if it has only warnings.",
  positionals: {
    dir: { arity: "optional", describe: "With --report, a new folder (default vgpuctl-report)", completes: "file" },
  },
  flags: {
    report: { describe: "Write a copy of what the GPUs' drivers say, without VM names, that --root can read" },
    ...JSON_FLAG,
  },
  examples: [
    ["doctor", "After install, or when a VM will not start"],
    ["doctor --report /tmp/report", "To attach to a bug, after tar"],
  ],
  run({ json, report, dir }, { host, terminal }) {
    if (dir !== undefined && !report) throw new Failure("usage", "DIR goes with --report.");
    return reading(despiteDamage(host), async (view) => {
      if (report) {
        const folder = await (await import("../../setup/report")).writeReport(view, dir ?? "vgpuctl-report");
        return json ? terminal.json({ report: folder }) : terminal.print(printable(folder));
      }
      const results = await (await import("../../findings")).examine(view, { thorough: true });
      if (json) terminal.json(results.flatMap(entriesOf));
      else terminal.print(...results.flatMap((result) => linesOf(terminal, result)));
      return results.some(({ findings }) => findings.some(({ severity }) => severity === "fault")) ? "failed" : null;
    });
  },
});
