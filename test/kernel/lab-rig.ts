import { execFile } from "node:child_process";
import path from "node:path";
import { expect } from "vitest";
import { HOOK_FILES } from "../../src/setup/pieces";
import { PROFILES, type Result, Rig } from "../support/rig";
import { A10 } from "../support/scenarios";
import { SCHEMES_CONFIG } from "../support/scheme-stories";

const LAB_LOST = "lab: the VM does not answer";

export const quoted = (word: string) => `'${word.replaceAll("'", `'\\''`)}'`;

// The lab's kernel has no overlayfs.
export const PODMAN = "podman --storage-driver vfs --root /tmp/podman --runroot /run/podman-test";

export const FIRST_PORT = Number(process.env.LAB_PORT ?? 22022);

export function lab(port: number, args: string[], input = ""): Promise<Result> {
  const options = { maxBuffer: 1 << 26, env: { ...process.env, LAB_PORT: String(port) } };
  return new Promise((resolve) => {
    const child = execFile("test/lab/lab", args, options, (error, stdout, stderr) =>
      resolve({ status: Number(error?.code ?? 0), stdout, stderr }),
    );
    child.stdin!.on("error", () => undefined).end(input);
  });
}

// It starts Node only to give a passed-through GPU back to its driver, since each start takes seconds in the lab.
const RESET = `
  echo | tee /sys/module/simgpu/parameters/stuck /sys/module/simgpu/parameters/lost
  if [ -e /etc/libvirt/hooks/qemu.d/vgpuctl ]; then
    systemctl disable --now --no-reload vgpuctl; rm -f ${HOOK_FILES.join(" ")}; systemctl try-reload-or-restart libvirtd
  fi
  pkill -f 'hook [j]obs'
  for vm in $(virsh list --name); do virsh destroy "$vm"; done
  for vm in $(virsh list --all --name); do virsh undefine --managed-save "$vm"; done
  pkill -9 qemu-system; while pgrep qemu-system; do sleep 0.2; done
  echo 0 | tee /sys/module/simgpu/parameters/create_failures /sys/module/simgpu/parameters/create_delay_ms
  for device in /sys/bus/mdev/devices/*; do [ ! -e "$device" ] || echo 1 >"$device/remove"; done
  if ls /run/vgpuctl/notes/loan@*; then vgpuctl destroy --force $(vgpuctl list --json | jq -r '.[].uuid'); fi
  [ $(cat /sys/bus/pci/devices/0000:83:00.0/sriov_numvfs) = 0 ] || /usr/lib/nvidia/sriov-manage -d 0000:83:00.0
  echo 0 >/sys/bus/pci/devices/0000:3e:00.0/sriov_numvfs
  rm -rf /etc/vgpuctl /var/lib/vgpuctl /run/vgpuctl /etc/mdevctl.d/0000* /etc/mdevctl.d/m*
  mkdir -p ${PROFILES} && udevadm settle`;

export class LabRig extends Rig {
  constructor(readonly port = FIRST_PORT) {
    super();
  }

  /** A shell command in the lab, whatever its status. */
  async try(command: string, input = "") {
    const result = await lab(this.port, ["run", command], input);
    if (!result.stderr.includes(LAB_LOST)) return result;
    // So that the emulator's failure costs one try of one test, and not all that follow.
    console.warn(result.stderr);
    await this.powerCycle();
    throw new Error(result.stderr);
  }

  async sh(command: string, input = "") {
    const result = await this.try(command, input);
    expect(result.status, `${command}\n${result.stderr}`).toBe(0);
    return result.stdout.trimEnd();
  }

  vgpuctl(...args: string[]) {
    return this.try(`timeout 200 vgpuctl ${args.map(quoted).join(" ")}`);
  }

  async write(file: string, text: string) {
    await this.sh(`mkdir -p ${quoted(path.dirname(file))} && cat >${quoted(file)}`, text);
  }

  read(file: string) {
    return this.sh(`cat ${quoted(file)}`);
  }

  async linkName(file: string) {
    return path.basename((await this.try(`readlink ${quoted(file)}`)).stdout.trim()) || null;
  }

  async remove(file: string) {
    await this.sh(`rm -rf ${quoted(file)}`);
  }

  async mdevs() {
    return (await this.sh("ls /sys/bus/mdev/devices")).split("\n").filter(Boolean).sort();
  }

  createByHand(parent: string, type: string, uuid: string) {
    return this.write(`/sys/class/mdev_bus/${parent}/mdev_supported_types/${type}/create`, uuid);
  }

  async qemu(name: string, device: string) {
    const source = device.includes(":") ? `host=${device}` : `sysfsdev=/sys/bus/mdev/devices/${device}`;
    const machine = `-nodefaults -display none -m 32 -S -daemonize -pidfile /run/qemu-${device}`;
    await this.sh(`qemu-system-x86_64 -name ${quoted(name)} ${machine} -device vfio-pci,${source} >/dev/null 2>&1`);
    const pid = await this.read(`/run/qemu-${device}`);
    return async () => void (await this.sh(`kill -9 ${pid}; while [ -e /proc/${pid} ]; do sleep 0.1; done`));
  }

  async define(name: string, ...devices: string[]) {
    await this.sh(`domain-xml ${quoted(name)} ${devices.join(" ")} | virsh define /dev/stdin`);
  }

  async undefine(name: string) {
    await this.sh(`virsh undefine ${quoted(name)}`);
  }

  start(name: string) {
    return this.try(`timeout 200 virsh start ${quoted(name)}`);
  }

  async stop(name: string) {
    await this.sh(`timeout 200 virsh destroy ${quoted(name)}`);
  }

  async enableVfs(address: string) {
    await this.sh(`/usr/lib/nvidia/sriov-manage -e ${address} && udevadm settle`);
  }

  async reloadDriver() {
    await this.sh("rmmod simgpu && modprobe simgpu && udevadm settle");
  }

  async powerCycle() {
    const { status, stderr } = await lab(this.port, ["power-cycle"]);
    if (stderr) console.warn(stderr);
    expect(status).toBe(0);
  }
}

/** The lab with no VMs, devices, profiles or records, and the A10's VFs on. */
export async function freshLab() {
  const host = new LabRig();
  await host.sh(RESET);
  await host.enableVfs(A10);
  return host;
}

export async function installedLab() {
  const host = await freshLab();
  // libvirt is up already, and has looked for hooks, when ours comes.
  await host.sh("virsh list && vgpuctl install");
  return host;
}

/** Installed, with the cards for VFs and for passthrough set up. */
export async function labWithSchemes() {
  const host = await freshLab();
  await host.config(SCHEMES_CONFIG);
  await host.sh("vgpuctl apply && vgpuctl install");
  return host;
}
