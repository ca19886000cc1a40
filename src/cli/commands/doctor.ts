import { reading } from "../../manager/session";
import { command, JSON_FLAG } from "../command";
import { manualsOf } from "../manual";

const STYLES = { ok: "green", warning: "yellow", fault: "red" } as const;

export const doctor = command({
  name: "doctor",
  summary: "Check the host, and say how to mend each fault",
  details: "It exits 1 if it finds a fault, and 0 if it has only warnings.",
  flags: JSON_FLAG,
  examples: [["doctor", "After install, or when a VM will not start"]],
  run: ({ json }, { host, terminal, commands }) =>
    reading(host, async (view) => {
      const findings = await (await import("../../setup/doctor")).examine(view, manualsOf(commands));
      if (json) terminal.json(findings);
      else {
        for (const { check, status, message, fix } of findings) {
          terminal.print(`${terminal.paint(STYLES[status], status.padEnd(7))}  ${check.padEnd(8)}  ${message}`);
          if (fix !== null) terminal.print(`${"".padEnd(19)}Fix: ${fix}`);
        }
      }
      return findings.some(({ status }) => status === "fault") ? "failed" : null;
    }),
});
