import { expect, test } from "vitest";
import { allowKills, Doomed } from "../../product/model/kill";
import { slice } from "../../support/containers";
import { asPlanned } from "../../support/dry-run";
import { proxmoxHost, type ProxmoxRig } from "../../support/proxmox";
import { driverOf } from "../../support/scheme-stories";

const [VF0, VF1, VF2] = ["0000:3b:00.4", "0000:3b:00.5", "0000:3b:00.6"];
const link = (vf: string) => `/dev/dri/by-path/pci-${vf}-render`;

async function node(media: object = {}, gpus = "Flex170") {
  const host = await proxmoxHost(gpus, { media: { type: "vf", ...media } });
  await host.config({ gpus: [{ match: "0000:3b:00.0", vfs: 3 }] });
  await host.ok("apply");
  await host.container("ct");
  return host;
}

const nodesOf = async (host: ProxmoxRig, name: string) => (await host.containerConfig(name)).match(/^dev.*/gm);

async function started(host: ProxmoxRig, name: string) {
  expect(await host.pct("start", name)).toMatchObject({ status: 0, stderr: "" });
}

test.each([
  ["Flex170", "i915"],
  ["V620", "amdgpu"],
])("a container gets a VF of a %s on the host's driver, and is its owner", async (gpus, driver) => {
  const host = await node({}, gpus);
  expect((await asPlanned(host, "set", "100", "media")).status).toBe(0);
  expect(await nodesOf(host, "ct")).toEqual([`dev0: ${link(VF0)},mode=0666`, "dev1: /dev/dri/renderD129,mode=0666"]);
  expect(await driverOf(host, VF0)).toBe(driver);
  expect(await host.json("set", "ct", "media")).toMatchObject({ changed: false });
  expect(await host.ok("apply")).toEqual(["No changes."]);

  await started(host, "ct");
  const [device] = await host.list();
  expect(device).toMatchObject({ profile: "media", state: "active", owner: { name: "ct", running: true } });
  expect((await host.vgpuctl("destroy", "--force", device.uuid)).status).toBe(4);
  await host.attached("vm", "media");
  await host.started("vm");
  expect(await host.list("--owner", "vm")).toMatchObject([{ parent: VF1 }]);

  // It keeps its VF until it stops.
  await asPlanned(host, "detach", "ct");
  expect(await host.list("--owner", "ct")).toHaveLength(1);
  await host.pct("stop", "ct");
  await host.ok("apply");
  expect([await host.list("--owner", "ct"), await host.containerConfig("ct")]).toEqual([[], "hostname: ct"]);
});

test("after a reboot it has the same VF, under whatever number that has now", async () => {
  const host = await node();
  await host.container("second");
  for (const name of ["ct", "second"]) await host.ok("set", name, "media");
  await asPlanned(host, "detach", "ct");
  expect((await nodesOf(host, "second"))[1]).toContain("renderD130");

  host.machine.boot();
  await host.ok("apply");
  expect(await nodesOf(host, "second")).toEqual([
    `dev0: ${link(VF1)},mode=0666`,
    "dev1: /dev/dri/renderD129,mode=0666",
  ]);
  await started(host, "second");
});

test("a start is refused while its number is another container's", async () => {
  const host = await node();
  await host.container("second");
  for (const name of ["ct", "second"]) await host.ok("set", name, "media");
  await host.pct("set", "second", "--dev1", "/dev/dri/renderD129");
  expect((await host.pct("start", "second")).stderr).toContain('renderD129 is not the VF of "second"');
  expect(await host.list("--owner", "ct")).toMatchObject([{ owners: [{ name: "ct" }] }]);
  expect((await asPlanned(host, "apply")).actions).toEqual(["rewrite"]);
  await started(host, "second");
});

test("it takes a place in a pool, and gives it back, and no VF is unbound for either", async () => {
  const host = await node({ count: 1 });
  await asPlanned(host, "set", "ct", "media");
  expect(await host.list()).toMatchObject([{ lifetime: "pool", parent: VF1, owner: { name: "ct" } }]);
  expect(await host.ok("apply")).toEqual(["No changes."]);
  await host.container("second");
  expect((await asPlanned(host, "set", "second", "media")).status).toBe(3);

  await host.remove("/etc/pve/lxc/100.conf");
  await host.ok("apply");
  expect(await host.list()).toMatchObject([{ lifetime: "pool", parent: VF0, owner: null }]);
  await host.ok("set", "second", "media");
  expect(await Promise.all([VF0, VF1, VF2].map((vf) => driverOf(host, vf)))).toEqual(["vfio-pci", "i915", null]);
});

test("a VF that it has by the operator's hand stays, with its options, and other nodes stay too", async () => {
  const host = await node();
  host.machine.cardOf("0000:3b:00.0").bind(VF2, "i915");
  await host.write("/dev/ttyUSB0", "");
  await host.container("ct", "dev0: /dev/dri/renderD129,gid=104\ndev1: /dev/ttyUSB0\n");
  await asPlanned(host, "set", "ct", "media");
  expect(await nodesOf(host, "ct")).toEqual([
    "dev1: /dev/ttyUSB0",
    `dev2: ${link(VF2)},gid=104`,
    "dev3: /dev/dri/renderD129,gid=104",
  ]);
  expect(await host.list()).toMatchObject([{ parent: VF2, state: "active", profile: "media" }]);
});

test("a clone does not start beside its original until it has a VF of its own", async () => {
  const host = await node();
  await host.ok("set", "ct", "media");
  await host.container("clone", `${(await host.containerConfig("ct")).replace("hostname: ct", "")}\n`);
  await started(host, "ct");
  expect((await host.pct("start", "clone")).stderr).toContain('in use by "ct"');
  await asPlanned(host, "set", "clone", "media");
  await started(host, "clone");
  expect((await host.list()).map(({ parent, owners }) => [parent, owners.length])).toEqual([
    [VF0, 1],
    [VF1, 1],
  ]);
});

test.each([
  ["an NVIDIA slice", slice("4GiB"), "", /NVIDIA slices, and "ct" is an LXC container/],
  ["a vGPU", { type: "T4-2Q" }, "", /for VMs, and "ct" is an LXC container/],
  ["a lock", { type: "vf" }, "lock: backup\n", /is locked/],
  ["a mount of /dev/dri", { type: "vf" }, "lxc.mount.entry: /dev/dri dev/dri none bind\n", /out of .*100\.conf/],
])("%s is refused, and nothing changes", async (_, profile, settings, message) => {
  const host = await proxmoxHost("Flex170,T4", { p: profile });
  await host.container("ct", settings);
  const before = await host.containerConfig("ct");
  expect((await asPlanned(host, "set", "ct", "p")).stderr).toMatch(message);
  expect([await host.containerConfig("ct"), await host.list()]).toEqual([before, []]);
});

test("if pct fails with the change made, that is undone and the VF goes back to its pool", async () => {
  const host = await node({ count: 1 });
  await host.container("ct", "dev0: /dev/unplugged\n");
  const { stderr } = await host.vgpuctl("set", "ct", "media");
  expect(stderr).toMatch(/pct set failed: .*unplugged does not exist\n"ct" is as it was/);
  expect(await host.containerConfig("ct")).toBe("dev0: /dev/unplugged\nhostname: ct");
  expect(await host.list()).toMatchObject([{ lifetime: "pool", parent: VF0, owner: null }]);
});

test("detach takes one VF of two, and leaves a node that the operator has added", async () => {
  const host = await node();
  const [first] = await host.ok("set", "ct", "media", "--count", "2");
  await host.write("/dev/dri/renderD128", "");
  await host.pct("set", "ct", "--dev4", "/dev/dri/renderD128");
  await asPlanned(host, "detach", "ct", first);
  expect((await nodesOf(host, "ct")).map((line) => line.slice(0, 4))).toEqual(["dev2", "dev3", "dev4"]);
  expect(await host.list()).toMatchObject([{ parent: VF1 }]);
});

test("wherever set is killed, the next set ends with one device, and no VF is lost", async () => {
  allowKills();
  for (let boundary = 1, killed = true; killed; boundary += 2) {
    const host = await node({ count: 1 });
    const doomed = new Doomed(boundary);
    host.alter = doomed.alter;
    await doomed.run(() => host.vgpuctl("set", "ct", "media"));
    host.alter = (real) => real;
    killed = doomed.killedAt !== null;

    await host.ok("apply");
    await host.ok("set", "ct", "media");
    await started(host, "ct");
    expect(await host.list(), `at ${boundary}`).toMatchObject([{ lifetime: "pool", owner: { name: "ct" } }]);
    expect(await host.free("0000:3b:00.0")).toEqual({ vf: 2 });
  }
});

test("a profile with teams is given only to their containers, and a full quota does not stop set", async () => {
  const host = await node({ teams: "video" });
  const teams = [{ name: "video", vms: ["video-*"], memory: "6GiB" }];
  await host.config({ gpus: [{ match: "0000:3b:00.0", vfs: 3 }], teams });
  expect(await host.vgpuctl("set", "ct", "media")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('"ct" is in no team'),
  });
  for (const name of ["video-1", "video-2"]) await host.container(name);
  await host.ok("set", "video-1", "media");
  await started(host, "video-1");
  expect((await host.json("status")).teams[0].usedMiB).toBeGreaterThan(4096);
  await host.ok("set", "video-2", "media");
});

test("a team's containers and VMs share its quota", async () => {
  const host = await node();
  const teams = [{ name: "video", vms: ["ct", "second", "vm"], memory: "6GiB" }];
  await host.config({ gpus: [{ match: "0000:3b:00.0", vfs: 3 }], teams });
  await host.container("second");
  for (const name of ["ct", "second"]) await host.ok("set", name, "media");
  await host.attached("vm", "media");
  expect((await host.json("status")).findings.filter(({ subject }) => subject === "video")).toEqual([]);
  const pastQuota = { stderr: expect.stringContaining("of a quota of 6 GiB is in use") };

  await started(host, "ct");
  expect([await host.pct("start", "second"), await host.start("vm")]).toMatchObject([pastQuota, pastQuota]);
  await host.pct("stop", "ct");
  await host.started("vm");
  expect(await host.pct("start", "second")).toMatchObject(pastQuota);
  await host.stop("vm");

  // A start that is under way counts too.
  await host.ok("hook", "proxmox", String(host.idOf("ct")), "pre-start", String(process.pid));
  expect(await host.pct("start", "second")).toMatchObject(pastQuota);

  await host.write("/var/lib/vgpuctl/state.db", "damaged".repeat(1000));
  expect(await host.pct("start", "second")).toMatchObject({ status: 0 });
});
