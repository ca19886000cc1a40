import { PATHS } from "../../host/host";
import { printable } from "../../model/text";
import { type Check, fault, orElse, warning } from "./check";

export const database: Check = ({ host, store, damage }) => {
  const rebuild = "Move it aside, and run vgpuctl restore with a backup, or else: vgpuctl adopt --all";
  if (damage) return [fault(damage.message, rebuild)];
  if (!store) return [warning("Only root can read it.", "sudo vgpuctl doctor")];
  const open = ((host.files.stat(PATHS.state)?.mode ?? 0) & 0o077) !== 0;
  return orElse(
    [
      ...store
        .check()
        .slice(0, 1)
        .map((line) => fault(`It is damaged: ${printable(line)}`, rebuild)),
      ...(open ? [fault("Other users can read it.", `chmod 600 ${PATHS.state}`)] : []),
    ],
    "It is sound.",
  );
};
