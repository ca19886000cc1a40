import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { FIRST } from "../support/nvidia";
import { proxmoxHost } from "../support/proxmox";
import { BINARY, demoHost, type SimRig } from "../support/sim";

const hasNamespaces = spawnSync("unshare", ["-rm", "true"]).status === 0;

/** Runs a command with some of the host's folders out of sight, beside a process that stands for the host's pid 1. */
function inPod(host: SimRig, hidden: string[], ...args: string[]) {
  const mounts = hidden.map((folder) => `mount -t tmpfs none ${host.path(folder)}`).join(" && ");
  const script = `VGPUCTL_HOST_PID=$$ unshare -m sh -c '${mounts} && exec "$@"' sh "$@"; exit`;
  const command = [process.execPath, BINARY, "--root", host.root, ...args, "--json"];
  const { status, stdout, stderr } = spawnSync("unshare", ["-r", "sh", "-c", script, "sh", ...command], {
    encoding: "utf8",
  });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

test.runIf(hasNamespaces)("a pod sees what a stopped Proxmox VM has been promised", async () => {
  const host = await proxmoxHost("T4");
  const [uuid] = await host.ok("create", "--type", "T4-2Q");
  await host.define("vm", uuid);
  expect(inPod(host, ["/etc/pve"], "list")).toMatchObject([{ uuid, owner: { name: "vm" } }]);
});

test.runIf(hasNamespaces)("a pod sees mdevctl's definitions, and no Proxmox where there is none", async () => {
  const host = await demoHost("T4");
  const uuid = crypto.randomUUID();
  await host.write(`/etc/mdevctl.d/${FIRST}/${uuid}`, '{"mdev_type": "nvidia-231", "start": "auto"}');
  expect(inPod(host, ["/etc/mdevctl.d"], "list")).toMatchObject([{ uuid, owner: null }]);
});
