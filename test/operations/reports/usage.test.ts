import { expect, test } from "vitest";
import { reading } from "../../../src/engine/observe/reading";
import { recordOwners } from "../../../src/engine/observe/ownership-history";
import { ALL_TIME, parsePeriod } from "../../../src/model/period";
import { usageIn } from "../../../src/operations/reports/usage";
import { openDatabase } from "../../../src/state/database";
import { passTime, setClock, useRealClocks } from "../../support/clock";
import { cudaHost, slice } from "../../support/containers";
import { dropEndedPeriods } from "../../support/history";
import { clone } from "../../support/libvirt";
import { demoHost, type SimRig } from "../../support/sim";

const timeOf = (hour: number) => new Date(2026, 2, 17, hour).getTime();
const at = (hour: number) => passTime(timeOf(hour));
const gibHours = async (host: SimRig, ...flags: string[]) =>
  Object.fromEntries((await host.json("usage", ...flags)).map(({ name, gibHours }) => [name, gibHours]));

/** Starts a plain QEMU on a new device, and lets history see it. */
async function running(host: SimRig, name: string, ...create: string[]) {
  const [uuid] = await host.ok("create", ...create);
  const kill = await host.qemu(name, uuid);
  await host.list();
  return { uuid, kill };
}

test("usage adds up by VM, profile and GPU, with devices that have gone, have no profile or have no size", async () => {
  at(8);
  const host = await demoHost("T4x2,mtty", { desk: { type: "T4-2Q" } });
  const early = await running(host, "=cmd()", "desk");
  await running(host, 'a,,"b"', "--type", "T4-8Q");
  await host.ok("create", "desk", "--owner", "never-ran");
  at(11);
  await early.kill();
  await host.ok("destroy", early.uuid);
  await running(host, "serial", "--type", "mtty-1");
  at(12);
  expect(await host.json("usage")).toMatchObject([
    { name: 'a,"b"', gibHours: 32, deviceHours: 4, unsizedHours: 0 },
    { name: "=cmd()", gibHours: 6, deviceHours: 3, unsizedHours: 0 },
    { name: "serial", gibHours: null, deviceHours: 1, unsizedHours: 1 },
  ]);
  expect(await gibHours(host, "--by", "Profile")).toEqual({ desk: 6, null: 32 });
  expect(await gibHours(host, "--by", "gpu")).toEqual({ "0000:3b:00.0": 6, "0000:3c:00.0": 32, mtty: null });
  expect(await gibHours(host, "--since", "2026-03-17 09:30", "--until", "2026-03-17 10:00")).toMatchObject({
    "=cmd()": expect.closeTo(1),
  });
  expect(await gibHours(host, "--until", "2026-03-17")).toMatchObject({ 'a,"b"': 32 });
  expect(await gibHours(host, "--until", "yesterday")).toEqual({});
  expect(await host.vgpuctl("usage", "--csv")).toMatchObject({
    stdout: `name,gibHours,deviceHours,unsizedHours,keptHours,id\n"a,""b""",32,4,0,0,\n'=cmd(),6,3,0,0,\nserial,,1,1,0,\n`,
    stderr: "The GiB-hours leave out 1.00 hours on devices whose size is unknown.\n",
  });
  expect((await host.ok("usage", "--by", "profile"))[1]).toMatch(/^\(no profile\) +32.00 +5.00 +0.00$/);
  for (const flags of [
    "--since soon",
    "--by host",
    "--by ,",
    "--by vm,gpu",
    "--csv --json",
    "--since today --until yesterday",
  ])
    expect((await host.vgpuctl("usage", ...flags.split(" "))).status).toBe(2);
});

test.each(["a-clone", "z-clone"])("the hours that a pool's device is kept stay its VM's, beside %s", async (name) => {
  at(8);
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 1 } });
  await host.define("original");
  await host.ok("attach", "original", "desk");
  await host.list();
  at(9);
  clone(host, "original", name);
  await host.list();
  at(10);
  host.guests.start("original");
  await host.list();
  at(11);
  host.guests.stop("original");
  await host.list();
  at(14);
  expect(await host.json("usage")).toMatchObject([{ name: "original", deviceHours: 1, keptHours: 5 }]);
});

test.each([{ count: 1 }, {}])("a device of %j for a running VM's next start counts only from then", async (pool) => {
  at(8);
  const host = await demoHost("T4");
  await host.ok("install");
  await host.apply({ desk: { type: "T4-2Q", ...pool } });
  await host.define("vm", ...(await host.ok("create", "--type", "T4-2Q")));
  host.guests.start("vm");
  await host.ok("attach", "vm", "desk");
  expect(await host.list("--profile", "desk")).toMatchObject([{ owner: { name: "vm", running: true } }]);
  at(10);
  expect(await gibHours(host, "--by", "profile")).toMatchObject({ null: 4 });
  expect(await host.json("usage", "--profile", "Desk")).toMatchObject(
    pool.count ? [{ deviceHours: 0, keptHours: 2 }] : [],
  );
  expect(await host.ok("history", "--trace")).toHaveLength(1);

  // The hooks are processes of their own, on the real clocks.
  useRealClocks();
  await host.stop("vm");
  await host.start("vm");
  setClock(Date.now());
  passTime(Date.now() + 3_600_000);
  expect((await gibHours(host, "--by", "profile")).desk).toBeCloseTo(2, 1);
  expect(await host.ok("history", "--trace")).toHaveLength(2);
});

test("a container's slice counts with its own size, until the container stops", async () => {
  at(8);
  const host = await cudaHost("T4");
  await host.apply({ notebook: slice("1536MiB", { count: 2 }) });
  const container = await host.run("jupyter", (await host.list())[0].uuid);
  at(10);
  await host.stopContainer(container);
  at(12);
  expect(await gibHours(host)).toEqual({ jupyter: 3 });
});

test("the time that the host was down after a power cut is not counted", async () => {
  at(8);
  const host = await demoHost("T4");
  const [uuid] = await host.ok("create", "--type", "T4-2Q");
  await host.define("vm", uuid);
  await host.start("vm");
  await host.list();
  at(10);
  await host.list();
  host.machine.boot();
  at(20);
  await host.ok("apply");
  await host.start("vm");
  await host.list();
  at(21);
  expect(await gibHours(host)).toEqual({ vm: 6 });
  expect(await host.json("history", "--at", "2026-03-17 15:00")).toMatchObject([{ owner: { name: "vm" } }]);
});

test("periods that release 0.1.0 stored get their GPU and size from the device's events", async () => {
  at(8);
  const host = await demoHost("T4");
  const { uuid, kill } = await running(host, "old", "--type", "T4-4Q");
  at(9);
  await kill();
  await host.ok("destroy", uuid);
  openDatabase(host.machine.tree, "write").exec(
    "UPDATE tenures SET gpu = NULL, memory_mib = NULL; INSERT INTO memos VALUES ('hasUnplacedUse', 'true')",
  );
  expect(await gibHours(host, "--by", "gpu")).toEqual({ "0000:3b:00.0": 4 });
});

test("a bill is the same once history has dropped its periods", async () => {
  at(8);
  const host = await demoHost("T4x2");
  await host.apply({ desk: { type: "T4-2Q", count: 1 } });
  await host.ok("assign", (await host.list())[0].uuid, "farm");
  const { kill } = await running(host, "long", "--type", "T4-4Q");
  const said = async (...flags: string[]) => (await host.vgpuctl("usage", ...flags)).stderr;
  expect(await said()).toBe("");
  expect(await said("--since", "yesterday")).toContain("reaches back only to 2026-03-17 08:00:00");
  at(24 * 80);
  await kill();
  await host.ok("unassign", (await host.list("--profile", "desk"))[0].uuid);

  const spans = [
    "2026-03 2027-01",
    "2026-04 2026-04",
    "2026-03-30 2026-05-02",
    "2026-04-10 2026-04-12",
    "2026-05-01 2026-05-09",
  ];
  async function bills() {
    const rows = [];
    for (const [since, until] of spans.map((span) => span.split(" ")))
      for (const by of ["profile,vm", "gpu"])
        rows.push(await host.json("usage", "--since", since, "--until", until, "--by", by));
    return rows;
  }
  const before = await bills();
  expect(before[2]).toMatchObject([
    { profile: null, vm: "long", gibHours: 4 * 720, keptHours: 0 },
    { profile: "desk", vm: "farm", gibHours: 0, keptHours: 720 },
  ]);
  dropEndedPeriods(host);
  expect(await host.json("history", "--at", "2026-04-01")).toEqual([]);
  expect(await bills()).toEqual(before);
  expect(await said("--since", "2026-04")).toBe("");
  expect(await said("--since", "2026-04-02 09:00")).toContain("nearest midnight");
});

test.each([365, -365, 0.01])("a clock that is set by %d days bills nothing, and loses nothing", async (days) => {
  at(8);
  const host = await demoHost("T4");
  const { kill } = await running(host, "vm", "--type", "T4-2Q");
  at(10);
  setClock(Date.now() + days * 86_400_000);
  const unrecorded = await reading(await host.host(), (view) =>
    usageIn(view, { period: ALL_TIME, by: ["vm"], profile: null, team: null }),
  );
  expect(unrecorded.rows).toMatchObject([{ deviceHours: 2 }]);
  expect(await gibHours(host)).toEqual({ vm: 4 });
  passTime(Date.now() + 3_600_000);
  setClock(timeOf(11));
  await kill();
  expect(await gibHours(host)).toEqual({ vm: 6 });
});

/** Has history see one device in use by each of these owners in turn, for an hour. Null is an hour without any. */
async function usedBy(...owners: (object | null)[]) {
  at(0);
  const host = await demoHost("T4");
  await host.ok("create", "--type", "T4-2Q");
  await reading(await host.host(), ({ store, snapshot }) => {
    for (const [hour, owner] of [...owners, null].entries()) {
      at(hour);
      const device = { ...snapshot.devices[0], held: true, owners: owner ? [{ running: true, ...owner }] : [] };
      recordOwners(store!, { ...snapshot, devices: [device as never] }, false);
    }
  });
  return host;
}

test("a renamed VM is one row, and two VMs that had one name or one number are two", async () => {
  const [one, two] = [crypto.randomUUID(), crypto.randomUUID()];
  const domain = (uuid: string, name: string) => ({ id: `libvirt:${uuid}`, kind: "libvirt", name });
  const vm100 = (name: string) => ({ id: "proxmox:100", kind: "proxmox", name });
  const host = await usedBy(
    domain(one, "old"),
    null,
    domain(one, "desk"),
    domain(two, "desk"),
    vm100("a"),
    vm100("b"),
    null,
    vm100("c"),
  );
  const rows = [
    { name: "b", id: "100", deviceHours: 2 },
    { name: "desk", id: one, deviceHours: 2 },
    { name: "c", id: "100", deviceHours: 1 },
    { name: "desk", id: two, deviceHours: 1 },
  ];
  expect(await host.json("usage")).toMatchObject(rows);
  expect((await host.ok("usage"))[2]).toContain(`desk (${one})`);
  dropEndedPeriods(host);
  expect(await host.json("usage")).toMatchObject(rows);
});

test("time goes to the user and the team that an owner had then, and a report can be limited to a team", async () => {
  const python = (pid: number, user: string, team?: string) => ({
    id: `process:boot:${pid}:1`,
    kind: "process",
    name: "python",
    user,
    team,
  });
  const host = await usedBy(
    python(1, "ann", "vision"),
    python(2, "ann", "vision"),
    python(2, "ann", "speech"),
    python(3, "bob"),
  );
  for (const drop of [false, true]) {
    if (drop) dropEndedPeriods(host);
    expect(await gibHours(host, "--by", "user")).toEqual({ ann: 6, bob: 2 });
    expect(await gibHours(host, "--by", "team")).toEqual({ vision: 4, speech: 2, null: 2 });
    expect(await host.ok("usage", "--by", "User, vm", "--csv")).toEqual([
      "user,vm,gibHours,deviceHours,unsizedHours,keptHours,id",
      "ann,python,6,3,0,0,",
      "bob,python,2,1,0,0,",
    ]);
    const { rows } = await reading(await host.host(), (view) =>
      usageIn(view, { period: ALL_TIME, by: ["vm"], profile: null, team: "vision" }),
    );
    expect(rows).toMatchObject([{ name: "python", deviceHours: 2 }]);
  }
});

test.each([
  ["2026-11", new Date(2026, 10, 1)],
  ["last month", new Date(2026, 1, 1)],
  ["1 month ago", new Date(2026, 1, 28, 9)],
  ["2 years ago", new Date(2024, 2, 31, 9)],
  ["5m ago", new Date(2026, 2, 31, 8, 55)],
])("%s is a time", (text, from) => {
  expect(parsePeriod(text, new Date(2026, 2, 31, 9).getTime())?.from).toBe(from.getTime());
});
