import { build } from "rolldown";
import { onTestFinished } from "vitest";
import { configFile } from "../support/proxmox";
import { L40S } from "../support/scheme-stories";
import { freshLab, LabRig } from "./lab-rig";

const PROGRAMS = "/usr/local/lib/proxmox-programs.cjs";

const INSTALL = `
  for program in qm pvesh; do printf '#!/bin/sh\\nexec node ${PROGRAMS} %s "$@"\\n' $program >/usr/sbin/$program; done
  cat >/usr/sbin/pvesm && chmod +x /usr/sbin/qm /usr/sbin/pvesh /usr/sbin/pvesm && node ${PROGRAMS} install`;
// In shell, since Node takes seconds to start in the lab.
const PVESM = `#!/bin/sh
if [ "$1" = path ]; then echo "/var/lib/vz/\${2#local:}"; else echo "local dir active"; fi
`;
const REMOVE = `
  for file in /run/qemu-server/*.pid; do [ ! -e "$file" ] || qm stop "$(basename "$file" .pid)"; done
  vgpuctl uninstall
  rm -rf /etc/pve /var/lib/vz /run/qemu-server /usr/sbin/qm /usr/sbin/pvesh /usr/sbin/pvesm ${PROGRAMS}`;

class ProxmoxLab extends LabRig {
  private readonly ids = { one: 100, two: 101, three: 102 };

  define(name: string, settings = "") {
    return this.write(configFile(this.ids[name]), `name: ${name}\n${settings}`);
  }

  start(name: string) {
    return this.try(`timeout 200 qm start ${this.ids[name]}`);
  }

  async stop(name: string) {
    await this.sh(`timeout 200 qm stop ${this.ids[name]}`);
  }
}

/** The lab as a Proxmox node, with stand-ins for Proxmox's programs, until the test ends. */
export async function proxmoxNode() {
  await freshLab();
  const host = new ProxmoxLab();
  onTestFinished(async () => void (await host.try(REMOVE)), 120_000);
  const { output } = await build({
    input: "test/kernel/proxmox-programs.ts",
    platform: "node",
    write: false,
    output: { format: "cjs", strict: true, codeSplitting: false },
  });
  await host.write(PROGRAMS, output[0].code);
  await host.sh(INSTALL, PVESM);
  await host.enableVfs(L40S);
  await host.ok("install");
  return host;
}
