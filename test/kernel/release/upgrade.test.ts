import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { tally } from "../../support/rig";
import { AUDIO, driverOf, L40S, RTX, typeOn } from "../../support/scheme-stories";
import { LabRig, PODMAN } from "../lab-rig";
import { lab } from "../lab.mjs";
import { buildOldRelease } from "./old-release";
import { daemonPid, ensureInstalled, INSTALL, labWithoutPackage, qemuPids } from "../package";

const OLD_RELEASE_IN_LAB = "/srv/old-release";

let oldFolder: string;
let oldBuild: Promise<void>;
/** Whether the lab may have 0.2.0 installed. */
let isOld = false;

beforeAll(() => {
  oldFolder = fs.mkdtempSync(path.join(os.tmpdir(), "vgpuctl-old-release-"));
  // It is built while the first test sets the lab up. The tests that need it report a failure.
  oldBuild = buildOldRelease(oldFolder);
  oldBuild.catch(() => undefined);
});

afterAll(async () => {
  await (isOld ? new LabRig().sh(INSTALL) : ensureInstalled());
  await Promise.allSettled([oldBuild]);
  fs.rmSync(oldFolder, { recursive: true });
});

async function installOldRelease(host: LabRig) {
  await oldBuild;
  lab(["push", oldFolder, OLD_RELEASE_IN_LAB]);
  isOld = true;
  await host.sh(`dpkg --install ${OLD_RELEASE_IN_LAB}/*.deb`);
}

/** Installs the checkout's package over 0.2.0. Their version numbers may be the same, so the programs are compared. */
async function upgrade(host: LabRig) {
  const program = () => host.sh("cat /usr/lib/vgpuctl/dist/*.js | sha256sum");
  const [oldProgram, oldDaemon] = [await program(), await daemonPid(host)];
  await host.sh(INSTALL);
  isOld = false;
  expect(await program()).not.toBe(oldProgram);
  const daemon = await daemonPid(host);
  expect(daemon).not.toBe(oldDaemon);
  expect(await host.sh(`readlink /proc/${daemon}/exe`)).toBe("/usr/lib/vgpuctl/bin/node");
}

const troubles = async (host: LabRig) => (await host.json("doctor")).filter(({ status }) => status === "fault");

test("0.2.0 is upgraded with VMs running on an mdev, a VF and a whole GPU", async () => {
  const host = await labWithoutPackage();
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
  await installOldRelease(host);
  await host.sh("virsh list && vgpuctl apply");
  const [labelled] = await host.ok("create", "--type", "P40-1Q", "--owner", "farm");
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
  const qemu = await qemuPids(host);
  const definitions = await host.sh("cat /etc/libvirt/qemu/*.xml");
  expect(tally(devices, "state")).toEqual({ active: 6 });
  const vf = devices.find(({ gpu }) => gpu === L40S).parent;
  const drivers = () => Promise.all([RTX, AUDIO].map((address) => driverOf(host, address)));

  await upgrade(host);
  expect(await qemuPids(host)).toBe(qemu);
  expect(await host.sh("cat /etc/libvirt/qemu/*.xml")).toBe(definitions);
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

test("0.2.0 is upgraded with a container running on a slice", async () => {
  const host = await labWithoutPackage();
  lab(["push", "test/kernel/cuda", "/tmp/cuda"]);
  const cleanUp = `${PODMAN} rm -aft0; vgpuctl uninstall; /tmp/cuda/cuda-driver down; rm -rf /tmp/rootfs /tmp/cuda`;
  onTestFinished(async () => void (await host.try(cleanUp)), 300_000);
  await host.sh("/tmp/cuda/cuda-driver up && mkdir -p /tmp/rootfs && cp $(which busybox) /tmp/rootfs");
  await host.config({ gpus: [L40S, RTX].map((match) => ({ match, containers: true })) });
  await host.profiles({ big: { for: "containers", memory: "16GiB", isolation: "driver" } });
  await installOldRelease(host);
  const podmanRun = (flags: string) => `${PODMAN} run ${flags} --network none --rootfs /tmp/rootfs /busybox`;
  await host.sh(
    `vgpuctl apply && vgpuctl run big -- ${podmanRun("--detach --name jupyter --device {cdi}")} sleep 3000`,
  );
  const devices = await host.list();
  expect(devices).toMatchObject([{ owners: [{ name: "jupyter", kind: "container", running: true }] }]);
  const [{ uuid, cdi }] = devices;

  await upgrade(host);
  expect(await host.list()).toMatchObject(devices);
  expect((await host.vgpuctl("destroy", "--force", uuid)).status).toBe(4);
  expect((await host.try(`${podmanRun(`--rm --name second --device ${cdi}`)} true`)).status).toBe(126);

  // With the daemon stopped, only the poststop hook that 0.2.0 gave the container can free its slice.
  await host.sh(`systemctl stop vgpuctl && ${PODMAN} kill jupyter`);
  await expect.poll(() => host.list(), { timeout: 120_000, interval: 2000 }).toEqual([]);
});
