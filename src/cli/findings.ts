import type { Finding } from "../findings/finding";
import { printable, quote, someOf } from "../model/text";
import { fold } from "./fold";
import type { Terminal } from "./terminal";

const STYLES = { ok: "green", warning: "yellow", fault: "red" } as const;
const VMS_SHOWN = 6;

/** A fix ends with its command, after a colon. */
const COMMAND = /(?<=: )[a-z/].*/;

/** The first columns of a line of `status`, or with `check` of `doctor`, and the blanks that go below them. */
export function labelOf(terminal: Terminal, status: keyof typeof STYLES, check?: string): [string, string] {
  const rest = check === undefined ? "  " : `  ${check.padEnd(8)}  `;
  return [terminal.paint(STYLES[status], status.padEnd(7)) + rest, " ".repeat(7 + rest.length)];
}

/** The line that names a finding's VMs, unless its message does. */
export function affected({ message, vms }: Finding): string[] {
  return vms.every((name) => message.includes(quote(name)))
    ? []
    : [`Affects: ${someOf(vms.map(printable), VMS_SHOWN)}.`];
}

export function findingLines(terminal: Terminal, finding: Finding, check?: string): string[] {
  const [label, indent] = labelOf(terminal, finding.severity, check);
  const width = terminal.width - indent.length;
  const [fix = "", ...forConfig] = `Fix: ${finding.fix}`.split("\n");
  const command = COMMAND.exec(fix)?.[0] ?? "";
  const lines = [
    ...[...finding.message.split("\n"), ...affected(finding)].flatMap((line) => fold(line, width)),
    ...fold(fix.slice(0, fix.length - command.length), width, command),
  ];
  return [...lines.map((line, index) => (index === 0 ? label : indent) + line), ...forConfig];
}
