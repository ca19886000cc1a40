import fs from "node:fs";
import { expect, test } from "vitest";
import { packBackup } from "../../../src/state/backup";
import { openDatabase } from "../../../src/state/database";
import { Store } from "../../../src/state/store";
import { passTime } from "../../support/clock";
import { asPlanned } from "../../support/dry-run";
import { dropEndedPeriods } from "../../support/history";
import { PROFILES, tally, uuids } from "../../support/rig";
import { demoHost, scratch, type SimRig } from "../../support/sim";

async function backedUp(gpus: string, type: string) {
  const host = await demoHost(gpus);
  await host.config({ gpus: [{ match: "NVIDIA", vfs: "all" }] });
  await host.apply({ desk: { type, count: 2 } });
  const [labelled] = await host.ok("create", "desk", "--owner", "farm");
  const file = `${scratch()}/backup`;
  await host.ok("backup", file);
  return { host, file, labelled, before: await host.list() };
}

const CARDS = [
  ["T4", "T4-2Q"],
  ["L40S", "L40S-4Q"],
];

test.each(CARDS)(
  "a %s host that is set up anew gets its devices, labels, history and files back",
  async (gpus, type) => {
    const { host: old, file, before } = await backedUp(gpus, type);
    const history = await old.json("history");
    const host = await demoHost(gpus);
    expect(await asPlanned(host, "restore", file)).toMatchObject({
      status: 0,
      actions: ["adopt", "adopt", "adopt", "claim"],
    });
    await host.ok("apply");
    expect(await host.list()).toEqual(before);
    expect((await host.json("history")).slice(0, history.length)).toEqual(history);
    expect(await host.read("/etc/vgpuctl/config.yaml")).toBe(await old.read("/etc/vgpuctl/config.yaml"));
    expect(fs.statSync(file).mode & 0o777).toBe(0o600);

    const events = await host.json("history");
    expect(await host.ok("restore", file)).toEqual(["No changes."]);
    expect(await host.json("history")).toEqual(events);
  },
);

test.each(CARDS.flatMap((card) => [true, false].map((lost) => [...card, lost])))(
  "on a %s, an old backup makes no second %s beside a newer one (database lost: %s)",
  async (gpus, type, lost) => {
    const { host, file, before } = await backedUp(gpus, type);
    const gone = before.find(({ lifetime }) => lifetime === "pool");
    await host.ok("destroy", gone.uuid);
    await host.ok("apply");
    const parents = async () => (await host.list()).map(({ parent, state }) => `${parent} ${state}`).sort();
    const [now, inKernel] = [await parents(), await host.mdevs()];
    if (lost) await host.remove("/var/lib/vgpuctl");

    await host.ok("restore", file);
    expect(tally((await host.json("apply")).changes, "action")).not.toHaveProperty("restore");
    expect([await parents(), await host.mdevs()]).toEqual([now, inKernel]);
    expect(tally(await host.list(), "lifetime")).toEqual({ pool: 2, manual: 1 });
  },
);

test("an owner that has a newer device does not get its old one too, and another's device stays foreign", async () => {
  const { host, file, labelled } = await backedUp("T4", "T4-2Q");
  await host.ok("destroy", "--force", labelled);
  const newer = await host.ok("create", "desk", "--owner", "farm");
  await host.createByHand("0000:3b:00.0", "nvidia-231", crypto.randomUUID());
  await host.ok("restore", file);
  expect(uuids(await host.list("--owner", "farm"))).toEqual(newer);
  expect(tally(await host.list(), "lifetime")).toEqual({ pool: 2, manual: 1, foreign: 1 });
});

test("files that a restore replaces are kept", async () => {
  const { host, file } = await backedUp("T4", "T4-2Q");
  await host.profiles({});
  await host.write(`${PROFILES}/broken.yaml`, "[");
  await host.write(`${PROFILES}/moved.yaml`, "name: Desk\ntype: T4-1Q\n");
  const { removed, setAside } = await host.json("restore", file);
  expect(removed).toEqual(["broken", "moved"].map((name) => host.path(`${PROFILES}/${name}.yaml`)));
  expect(fs.readFileSync(`${setAside}/profiles/moved.yaml`, "utf8")).toContain("name: Desk");
  expect(await host.ok("apply")).toEqual(["No changes."]);
});

test("profiles that are newer than the backup stay, in a file of their own or beside an older one", async () => {
  const { host, file } = await backedUp("T4x2", "T4-2Q");
  const own = "# Mine\n---\nname: own\ntype: T4-2Q\n";
  await host.write(`${PROFILES}/own.yaml`, own);
  await host.profiles({ beside: { type: "T4-2Q" }, desk: { type: "T4-2Q", count: 5 } });
  await host.define("vm");
  for (const profile of ["own", "beside"]) await host.ok("attach", "vm", profile);
  expect(await host.json("restore", file)).toMatchObject({ removed: [] });
  expect(fs.readFileSync(host.path(`${PROFILES}/own.yaml`), "utf8")).toBe(own);
  expect(await host.read(`${PROFILES}/test.yaml`)).toMatch(/^name: desk\n.*\ncount: 2\n---\nname: beside\n/);
  await host.ok("validate");
  expect(await host.ok("restore", file)).toEqual(["No changes."]);
});

test.each(["/etc/vgpuctl/config.yaml", `${PROFILES}/test.yaml`])("%s is restored through its link", async (link) => {
  const { host, file } = await backedUp("T4", "T4-2Q");
  const text = await host.read(link);
  await host.write("/srv/git/linked.yaml", `${text}\n# edited\n`);
  await host.remove(link);
  fs.symlinkSync(host.path("/srv/git/linked.yaml"), host.path(link));
  await host.ok("restore", file);
  expect([await host.linkName(link), await host.read("/srv/git/linked.yaml")]).toEqual(["linked.yaml", text]);
});

test("a file that is no whole backup is neither restored nor overwritten", async () => {
  const { host, file, before } = await backedUp("T4", "T4-2Q");
  const whole = fs.readFileSync(file);
  const store = new Store(openDatabase(host.machine.tree, "read"));
  const straying = packBackup(
    store,
    { files: new Map([[`${PROFILES}/../../passwd.yaml`, { content: whole, mode: 0o644 }]]), foreign: [] },
    { bootId: "", time: 0 },
  );
  for (const content of ["", "name: desk\n", whole.subarray(0, 10_000), store.serialize(), straying]) {
    fs.writeFileSync(file, content);
    expect(await host.vgpuctl("restore", file)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("Nothing was changed"),
    });
    if (content !== straying) expect((await host.vgpuctl("backup", file)).stderr).toContain("is not a backup");
  }
  expect(await host.list()).toEqual(before);
});

test("after a restore, --prune still knows which VMs a profile had named", async () => {
  const host = await demoHost("T4");
  await host.ok("install");
  await host.define("kiosk");
  await host.apply({ desk: { type: "T4-2Q", vms: "kiosk" } });
  const file = `${scratch()}/backup`;
  await host.ok("backup", file);
  for (const suffix of ["", "-wal", "-shm"]) await host.remove(`/var/lib/vgpuctl/state.db${suffix}`);
  await host.ok("restore", file);
  await host.profiles({ desk: { type: "T4-2Q" } });
  expect((await asPlanned(host, "apply", "--prune")).actions).toContain("detach");
});

async function backUp(host: SimRig) {
  const file = `${scratch()}/backup`;
  await host.ok("backup", file);
  return file;
}

test.each([false, true])("a destroyed device stays off a running VM's card (database lost: %s)", async (lost) => {
  const host = await demoHost("T4", { desk: { type: "T4-2Q" } });
  await host.ok("install");
  const [old] = await host.ok("create", "--type", "T4-16Q");
  const file = await backUp(host);
  await host.ok("destroy", old);
  await host.define("vm");
  await host.ok("attach", "vm", "desk");
  await host.start("vm");
  if (lost) await host.remove("/var/lib/vgpuctl");
  expect((await host.json("restore", file)).left).toEqual([
    { subject: old, why: expect.stringContaining(lost ? "room" : "destroyed") },
  ]);
  await host.stop("vm");
  await host.ok("apply");
  expect(await host.start("vm")).toMatchObject({ status: 0 });
});

test("a destroyed device that a VM still names comes back, on a card that has room", async () => {
  const host = await demoHost("T4x2");
  const [old] = await host.ok("create", "--type", "T4-16Q", "--gpu", "3b:00.0");
  await host.define("vm", old);
  const file = await backUp(host);
  await host.ok("destroy", "--force", old);
  await host.ok("create", "--type", "T4-2Q", "--gpu", "3b:00.0");
  await host.ok("restore", file);
  await host.ok("apply");
  expect(await host.list("--owner", "vm")).toMatchObject([{ uuid: old, gpu: "0000:3c:00.0", state: "active" }]);
});

test.each([false, true])("a device that a VM has now does not get its old label (database lost: %s)", async (lost) => {
  const { host, file, labelled } = await backedUp("T4", "T4-2Q");
  await host.ok("unassign", labelled);
  await host.define("vm", labelled);
  if (lost) await host.remove("/var/lib/vgpuctl");
  expect((await host.vgpuctl("restore", file)).stderr).toContain("vm (libvirt, stopped) has the device now");
  expect(await host.list("--owner", "farm")).toEqual([]);
});

test("a label that was taken off and a drain that was ended stay so, in a dry run too", async () => {
  const host = await demoHost("T4x2");
  const [uuid] = await host.ok("create", "--type", "T4-2Q", "--gpu", "3b:00.0", "--owner", "farm");
  const [gone] = await host.ok("create", "--type", "T4-2Q", "--gpu", "3b:00.0");
  await host.ok("drain", "3c:00.0");
  const file = await backUp(host);
  await host.ok("undrain", "3c:00.0");
  await host.ok("unassign", uuid);
  await host.ok("destroy", gone);
  expect(await asPlanned(host, "restore", file)).toMatchObject({ status: 0, actions: [] });
});

test("a private profile stays private", async () => {
  const host = await demoHost("T4");
  const modes = { secret: 0o600, open: 0o644 };
  for (const [name, mode] of Object.entries(modes)) {
    await host.write(`${PROFILES}/${name}.yaml`, `name: ${name}\ntype: T4-2Q\n`);
    fs.chmodSync(host.path(`${PROFILES}/${name}.yaml`), mode);
  }
  const file = await backUp(host);
  await host.remove(PROFILES);
  await host.ok("restore", file);
  for (const [name, mode] of Object.entries(modes))
    expect(fs.statSync(host.path(`${PROFILES}/${name}.yaml`)).mode & 0o777).toBe(mode);
});

test("what would be too large to restore is not backed up", async () => {
  const host = await demoHost("T4");
  await host.write(`${PROFILES}/dump.yaml`, "");
  fs.truncateSync(host.path(`${PROFILES}/dump.yaml`), 2 ** 30);
  const file = `${scratch()}/backup`;
  expect(await host.vgpuctl("backup", file)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("dump.yaml has 1024 MiB"),
  });
  expect(fs.existsSync(file)).toBe(false);
});

const DAY_MS = 86_400_000;

test.each([false, true])(
  "backups keep a running VM's hours, and bill none twice (periods dropped: %s)",
  async (dropped) => {
    passTime(new Date(2026, 2, 1, 9));
    const host = await demoHost("T4");
    const [uuid] = await host.ok("create", "--type", "T4-2Q");
    const kill = await host.qemu("vm", uuid);
    const hours = async (by = "vm") => (await host.json("usage", "--by", by))[0].deviceHours;
    await hours();
    passTime(Date.now() + 30 * DAY_MS);
    const early = await backUp(host);
    passTime(Date.now() + 10 * DAY_MS);
    await kill();
    await hours();
    if (dropped) dropEndedPeriods(host);
    const late = await backUp(host);
    for (const file of [early, late]) await host.ok("restore", file);
    expect(await hours()).toBe(960);

    await host.remove("/var/lib/vgpuctl");
    await host.ok("restore", early);
    expect(await hours()).toBe(720);
    for (const file of [late, early, late]) {
      await host.ok("restore", file);
      expect([await hours(), await hours("gpu")]).toEqual([960, 960]);
    }
  },
);
