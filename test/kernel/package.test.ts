import fs from "node:fs";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { tally } from "../support/rig";
import { AUDIO, driverOf, L40S, RTX, typeOn } from "../support/scheme-stories";
import { freshLab, LabRig } from "./lab-rig";
import { RELEASE_IN_LAB } from "./lab.mjs";
import { installOldRelease } from "./old-release";

const INSTALL = `dpkg --install ${RELEASE_IN_LAB}/*.deb`;
const NPM_COPY = "/usr/local/lib/node_modules/vgpuctl /usr/local/bin/vgpuctl";

// The other files use the package, whatever has become of these tests.
afterAll(() => new LabRig().sh(`rm -rf ${NPM_COPY} && { [ -e /usr/bin/vgpuctl ] || ${INSTALL}; }`));

async function labWithoutPackage() {
  await new LabRig().sh(`rm -rf ${NPM_COPY}`);
  const host = await freshLab();
  await host.sh("dpkg --purge vgpuctl && rm -r /etc/vgpuctl");
  return host;
}

const daemonPid = (host: LabRig) => host.sh("systemctl is-active -q vgpuctl && systemctl show -P MainPID vgpuctl");
const qemuPids = (host: LabRig) => host.sh("pgrep qemu-system");
const troubles = async (host: LabRig) => (await host.json("doctor")).filter(({ status }) => status === "fault");

/** The README's blocks from the one that installs the .deb to the one that attaches a device, as a script. */
function readmeSteps() {
  const readme = fs.readFileSync("README.md", "utf8");
  const blocks = [...readme.matchAll(/^```(\w*)\n(.*?)^```/gms)];
  const first = blocks.findIndex(([, , text]) => /apt install .*\.deb/.test(text));
  const last = blocks.findIndex(([, , text]) => text.includes("vgpuctl attach desk-07"));
  expect(first, "the README installs a .deb").not.toBe(-1);
  expect(last, "the README then attaches a device to desk-07").toBeGreaterThanOrEqual(first);
  const profile = /\/etc\/vgpuctl\/profiles\/\S+\.yaml/.exec(readme)![0];
  const steps = blocks
    .slice(first, last + 1)
    .map(([, language, text]) => (language === "yaml" ? `cat >${profile} <<'END'\n${text}END\n` : text));
  // The lab has no sudo, and is root already.
  return `set -e\nsudo() { "$@"; }\ncd ${RELEASE_IN_LAB}\n${steps.join("")}`;
}

test("with no Node, the README's steps give a running VM, which outlasts an upgrade and a removal", async () => {
  const host = await labWithoutPackage();
  onTestFinished(async () => void (await host.try("mv /srv/node /usr/bin/node")), 120_000);
  await host.sh("mv /usr/bin/node /srv/node && ! command -v node && ! command -v cc");
  await host.sh("PC=1 domain-xml desk-07 | virsh define /dev/stdin");
  await host.write("/tmp/readme.sh", readmeSteps());
  await host.sh("bash /tmp/readme.sh");
  expect(await host.start("desk-07")).toMatchObject({ status: 0 });
  const devices = await host.list();
  expect(devices.flatMap(({ owner }) => owner ?? [])).toEqual([{ name: "desk-07", kind: "libvirt", running: true }]);
  const [daemon, qemu, mdevs] = [await daemonPid(host), await qemuPids(host), await host.mdevs()];

  await host.sh(INSTALL);
  expect(await daemonPid(host)).not.toBe(daemon);
  expect(await host.list()).toEqual(devices);

  const stored = "sha256sum /etc/vgpuctl/profiles/* && ls /var/lib/vgpuctl/state.db";
  const before = await host.sh(stored);
  await host.sh("dpkg --remove vgpuctl");
  expect(await host.sh("systemctl is-active vgpuctl; true")).toBe("inactive");
  expect(await host.sh("find /etc/libvirt /etc/systemd /etc/mdevctl.d /usr/lib/mdevctl -name '*vgpuctl*'")).toBe("");
  expect([await qemuPids(host), await host.mdevs(), await host.sh(stored)]).toEqual([qemu, mdevs, before]);
  await host.stop("desk-07");
  expect(await host.start("desk-07")).toMatchObject({ status: 0 });
});

test("0.1.0 from npm, with VMs running on an mdev, a VF and a whole GPU, is upgraded to the package", async () => {
  const host = await labWithoutPackage();
  installOldRelease();
  await host.config({
    gpus: [
      { match: L40S, vfs: "all" },
      { match: RTX, passthrough: true },
    ],
  });
  await host.profiles({
    pool: { type: "T4-2Q", count: 2 },
    mdev: { type: "T4-8Q" },
    vf: { type: "L40S-4Q" },
    whole: { type: "passthrough" },
  });
  const [labelled] = await host.ok("create", "--type", "P40-1Q", "--owner", "farm");
  await host.sh("virsh list && vgpuctl apply && vgpuctl install");
  expect(await host.read("/etc/systemd/system/vgpuctl.service")).toContain("/usr/local/lib/node_modules/vgpuctl");
  const vms = ["mdev", "vf", "whole"];
  for (const vm of vms) {
    await host.define(vm);
    await host.ok("attach", vm, vm);
  }
  await host.ok("attach", "mdev", "pool");
  const startAll = async () => {
    for (const vm of vms) expect(await host.start(vm)).toMatchObject({ status: 0 });
  };
  await startAll();
  const [devices, history] = [await host.list(), await host.json("history", "--limit", "1000")];
  const [daemon, qemu] = [await daemonPid(host), await qemuPids(host)];
  const definitions = await host.sh("cat /etc/libvirt/qemu/*.xml");
  expect(tally(devices, "state")).toEqual({ active: 6 });
  const vf = devices.find(({ gpu }) => gpu === L40S).parent;
  const drivers = () => Promise.all([RTX, AUDIO].map((address) => driverOf(host, address)));

  const { status, stderr } = await host.try(INSTALL);
  expect(status, stderr).toBe(0);
  const removal = /Remove it with: (.*)/.exec(stderr)![1];
  expect(removal).toBe(`rm -r ${NPM_COPY}`);
  // Until then a shell finds the old one first, which must not be able to take the hooks back.
  expect((await host.vgpuctl("install")).status).toBe(1);
  await host.sh(removal);

  expect(await qemuPids(host)).toBe(qemu);
  expect(await host.sh("cat /etc/libvirt/qemu/*.xml")).toBe(definitions);
  const upgraded = await daemonPid(host);
  expect(upgraded).not.toBe(daemon);
  expect(await host.sh(`readlink /proc/${upgraded}/exe`)).toBe("/usr/lib/vgpuctl/bin/node");
  expect(await host.list()).toMatchObject(devices);
  expect(await troubles(host)).toEqual([]);
  expect(await drivers()).toEqual(["vfio-pci", "vfio-pci"]);

  async function stopAll() {
    for (const vm of vms) await host.stop(vm);
    expect(tally(await host.list(), "state")).toEqual({ active: 3, standby: 3 });
    expect(await typeOn(host, vf)).toBe("0");
    expect(await drivers()).toEqual(["nvidia", "snd_hda_intel"]);
  }
  // The same devices and owners, in new processes.
  const restarted = JSON.parse(JSON.stringify(devices, (key, value) => (key === "pid" ? undefined : value)));
  await stopAll();
  await startAll();
  expect(await host.list()).toMatchObject(restarted);

  // With the VMs running. The sync is for what libvirt and this test wrote.
  await host.sh("sync");
  await host.powerCycle();
  await startAll();
  expect(await host.list()).toMatchObject(restarted);
  await stopAll();
  expect(await host.json("show", labelled)).toMatchObject({ state: "active", owner: { name: "farm" } });
  expect((await host.json("history", "--limit", "1000")).slice(0, history.length)).toMatchObject(history);
});
