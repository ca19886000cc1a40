import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import { afterEach, expect, test, vi } from "vitest";
import { Reconciler } from "../../../src/daemon/reconciler";
import { parseDomain } from "../../../src/platforms/libvirt/domain";
import { unprepareVm } from "../../../src/operations/vms/lifecycle";
import { parseCardList } from "../../../src/simulator/card-list";
import { attached, editDomain, hook, HOOK, installed } from "../../support/libvirt";
import { arrive, boot, cluster, engineOf, filtered, liveXml, runJobsOnce, running } from "../../support/migration";
import { tally, uuids } from "../../support/rig";
import { demoHost, type SimRig } from "../../support/sim";

afterEach(() => void vi.restoreAllMocks());

const CAD = { cad: { type: "L40S-4Q" } };
const define = (host: SimRig, xml: string) => host.write(`/etc/libvirt/qemu/${parseDomain(xml).name}.xml`, xml);
const sourcesIn = (xml: string) => parseDomain(xml).hostdevs;
const typesOf = async (host: SimRig, vm: string) => (await host.list("--owner", vm)).map(({ typeName }) => typeName);

async function stop(host: SimRig, vm: string) {
  const domain = parseDomain(await liveXml(host, vm));
  host.guests.stop(vm);
  await unprepareVm(await engineOf(host), domain);
}

async function daemonPass(host: SimRig) {
  const reconciler = new Reconciler(await host.host(), { setsUpGpus: true, sharedProfiles: false, editsVms: true });
  expect((await (await reconciler.reconcile()).reshapeVms()).troubles).toEqual([]);
}

test.each([
  ["beside a VM that has its address", "L40S", CAD],
  ["where the card is in another slot", "T4,L40S", CAD],
  ["in a full pool", "L40S", { cad: { ...CAD.cad, count: 3 } }],
])("two VFs of one VM arrive %s, and the VM then starts cold there", async (_, gpus, profiles) => {
  const { a, b } = await cluster({ a: ["L40S", CAD], b: [gpus, profiles] });
  const sent = await running(a, "traveller", "cad", "--count", "2");
  await running(b, "resident", "cad");
  await arrive(b, sent);
  const arrived = sourcesIn(await liveXml(b, "traveller"));
  expect(arrived).not.toEqual(sourcesIn(sent));
  expect(Object.keys(tally(await b.list(), "parent"))).toHaveLength(3);

  await define(b, a.guests.definition("traveller"));
  await runJobsOnce(b);
  expect(sourcesIn(b.guests.definition("traveller"))).toEqual(arrived);
  await stop(b, "traveller");
  await boot(b, b.guests.definition("traveller"));
  expect(tally(await b.list(), "state")).toEqual({ active: 3 });
});

test("a guest keeps its type where the profile prefers another, and a cold start follows the profile", async () => {
  const desk = { type: ["A10-2Q", "T4-2Q"] };
  const { a, b, c } = await cluster({ a: ["T4", { desk }], b: ["A10,T4", { desk }], c: ["A10", { desk }] });
  const sent = await running(a, "vm", "desk");
  await expect(filtered(c, sent)).rejects.toThrow(/No room for "desk" \(GRID T4-2Q\).*does not offer this type/s);
  expect(await c.list()).toEqual([]);

  await arrive(b, sent);
  expect(await typesOf(b, "vm")).toEqual(["GRID T4-2Q"]);
  await define(b, a.guests.definition("vm"));
  await stop(b, "vm");
  await boot(b, b.guests.definition("vm"));
  expect(await typesOf(b, "vm")).toEqual(["NVIDIA A10-2Q"]);
});

test("a pool's device that came with a guest's type is of the pool's own type from the next cold start", async () => {
  const { a, b } = await cluster({
    a: ["T4", { desk: { type: "T4-2Q" } }],
    b: ["T4x2", { desk: { type: "T4-4Q", count: 2 } }],
  });
  await arrive(b, await running(a, "vm", "desk"));
  expect(await typesOf(b, "vm")).toEqual(["GRID T4-2Q"]);
  await define(b, a.guests.definition("vm"));
  await stop(b, "vm");
  await boot(b, b.guests.definition("vm"));
  expect(tally(await b.list(), "typeName")).toEqual({ "GRID T4-4Q": 2 });
});

test("an mdev arrives as a VF where the host has its type in that way alone", async () => {
  const desk = { type: "A10-4Q" };
  const { a } = await cluster({ a: ["A10", { desk }] });
  const b = await demoHost([{ ...parseCardList("A10")[0], scheme: "vendor-vfio" }], { desk });
  await arrive(b, await running(a, "vm", "desk"));
  expect(await liveXml(b, "vm")).toContain('type="pci"');
  expect(await b.list()).toMatchObject([{ typeName: "NVIDIA A10-4Q", owner: { name: "vm", running: true } }]);
});

test("an offline migration leaves no type behind, though its definition has passed the filter", async () => {
  const { a, b } = await cluster({ a: ["T4", { desk: { type: "T4-2Q" } }], b: ["T4", { desk: { type: "T4-4Q" } }] });
  const sent = await running(a, "vm", "desk");
  await define(b, await filtered(b, sent));
  await boot(b, b.guests.definition("vm"));
  expect(await typesOf(b, "vm")).toEqual(["GRID T4-4Q"]);
  await runJobsOnce(b);
  expect(parseDomain(b.guests.definition("vm")).run).toBeUndefined();
  expect(parseDomain(await liveXml(b, "vm")).run!.devices).toMatchObject([{ type: "GRID T4-4Q" }]);

  // Without a start, its room is free as soon as the definition is there.
  await define(b, await filtered(b, (await running(a, "other", "desk")).replace("T4-2Q", "T4-4Q")));
  await runJobsOnce(b);
  expect(await b.list("--owner", "other")).toMatchObject([{ state: "standby" }]);
});

test.each([
  ["on demand", {}],
  ["from a pool", { count: 1 }],
])("a revert to a running snapshot gets the type that it was taken with, %s", async (_, more) => {
  const { a } = await cluster({ a: ["T4x2", { desk: { type: "T4-2Q", ...more } }] });
  const snapshot = await running(a, "vm", "desk");
  await stop(a, "vm");
  await a.profiles({ desk: { type: "T4-8Q", ...more } });
  await a.ok("set", "vm", "desk");
  await boot(a, a.guests.definition("vm"));
  expect(await typesOf(a, "vm")).toEqual(["GRID T4-8Q"]);
  await stop(a, "vm");
  await boot(a, snapshot);
  expect(await typesOf(a, "vm")).toEqual(["GRID T4-2Q"]);
  await stop(a, "vm");
  await boot(a, a.guests.definition("vm"));
  expect(await typesOf(a, "vm"), "at the next cold start").toEqual(["GRID T4-8Q"]);
});

test("a saved guest whose VF has been taken is restored on another, with its type", async () => {
  const { a } = await cluster({ a: ["L40Sx2", CAD] });
  const saved = await running(a, "vm", "cad");
  await stop(a, "vm");
  await a.profiles({ cad: { type: "L40S-8Q" } });
  await a.ok("create", "--type", "L40S-48Q", "--gpu", "0000:3b:00.0");
  await boot(a, await filtered(a, saved, "file"));
  expect(await a.list("--owner", "vm")).toMatchObject([{ gpu: "0000:3c:00.0", typeName: "NVIDIA L40S-4Q" }]);
});

test("a reservation holds its room for a minute, and a pool then has its device back under another UUID", async () => {
  const desk = { type: "T4-16Q" };
  const { a, b, c } = await cluster({
    a: ["T4x2", { desk }],
    b: ["T4", { desk }],
    c: ["T4", { desk: { ...desk, count: 1 } }],
  });
  const [first, second] = [await running(a, "first", "desk"), await running(a, "second", "desk")];
  for (const host of [b, c]) {
    await filtered(host, first);
    await daemonPass(host);
    await expect(filtered(host, second)).rejects.toThrow(/No room/);
  }
  vi.spyOn(os, "uptime").mockReturnValue(os.uptime() + 61);
  await runJobsOnce(b);
  expect([await b.list(), await b.mdevs()]).toEqual([[], []]);
  await daemonPass(c);
  expect(await c.list()).toMatchObject([{ state: "active", owner: null }]);
  expect(await c.mdevs()).not.toEqual(sourcesIn(first));
});

test("a pool gives up no device for a guest that would not fit", async () => {
  const { a, b } = await cluster({
    a: ["T4", { desk: { type: "T4-8Q" } }],
    b: ["T4", { desk: { type: "T4-2Q", count: 2 } }],
  });
  const before = await b.mdevs();
  await expect(filtered(b, await running(a, "vm", "desk"))).rejects.toThrow(/sizes cannot mix/);
  expect(await b.mdevs()).toEqual(before);
});

test("a guest whose UUID is another VM's here gets a new one, and so does its definition", async () => {
  const { a } = await cluster({ a: ["T4", { desk: { type: "T4-2Q", count: 2 } }] });
  const sent = await running(a, "traveller", "desk");
  const definition = a.guests.definition("traveller");
  // As under a release that gave a departed VM's device away.
  await a.undefine("traveller");
  await stop(a, "traveller");
  const [first, second] = [await attached(a, "first"), await attached(a, "second")].flat();
  const [newcomer, other] = first === sourcesIn(sent)[0] ? ["first", "second"] : ["second", "first"];
  expect([first, second]).toContain(sourcesIn(sent)[0]);
  await a.ok("detach", other);

  await arrive(a, sent);
  await define(a, definition);
  await daemonPass(a);
  expect(sourcesIn(a.guests.definition(newcomer))).toEqual(sourcesIn(sent));
  expect(sourcesIn(a.guests.definition("traveller"))).toEqual(uuids(await a.list("--owner", "traveller")));
  expect((await a.list()).map(({ owners }) => owners.length)).toEqual([1, 1]);
});

test("a guest that is running here already keeps its device, whatever is announced under its name", async () => {
  const { a } = await cluster({ a: ["T4x2", { desk: { type: "T4-2Q" } }] });
  const sent = (await running(a, "vm", "desk")).replace("T4-2Q", "T4-8Q");
  expect(await filtered(a, sent)).toBe(sent);
  expect(await typesOf(a, "vm")).toEqual(["GRID T4-2Q"]);
});

test("the daemon notes the types of a VM that has run since before an upgrade, but not while it migrates", async () => {
  const { a } = await cluster({ a: ["T4", { desk: { type: "T4-2Q" } }] });
  const [uuid] = await attached(a, "old");
  await boot(a, a.guests.definition("old"));
  const file = "/run/libvirt/qemu/old.xml";
  const status = await a.read(file);
  await a.write(file, status.replace("<domain ", "<job type='none' async='migration out'/><domain "));
  await daemonPass(a);
  expect(parseDomain(await liveXml(a, "old")).run).toBeUndefined();
  await a.write(file, status);
  await daemonPass(a);
  expect(parseDomain(await liveXml(a, "old")).run!.devices).toEqual([{ uuid, type: "GRID T4-2Q" }]);
  expect(a.guests.definition("old")).not.toContain("T4-2Q");
});

test("through the installed hook, a pool's VM comes back after its place was given away, and no password is kept", async () => {
  const host = await installed("T4", { desk: { type: "T4-2Q", count: 2 } });
  await host.ok("apply");
  const [uuid] = await attached(host, "traveller");
  await editDomain(host, "traveller", "</devices>", "<graphics type='vnc' passwd='hunter2'/></devices>");
  const sent = host.guests.definition("traveller");
  await host.start("traveller");
  await host.undefine("traveller");
  host.guests.stop("traveller");
  hook(host, "traveller", "release", sent, "migrated");
  expect(await host.mdevs()).toHaveLength(2);
  expect(await host.mdevs()).not.toContain(uuid);
  await attached(host, "newcomer");

  const { status, stdout, stderr } = hook(host, "traveller", "migrate", sent);
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  expect(stdout).toContain("hunter2");
  expect(hook(host, "traveller", "prepare", stdout).status).toBe(0);
  expect(await host.list("--owner", "traveller")).toMatchObject([{ uuid, lifetime: "pool" }]);
  expect(execFileSync("sh", ["-c", 'grep -rls hunter2 "$0"; true', host.root], { encoding: "utf8" })).toBe("");

  const stranger = sent.replace(/<uuid>[^<]*/, `<uuid>${crypto.randomUUID()}`);
  const refused = hook(host, "stranger", "migrate", stranger);
  expect(refused).toMatchObject({ status: 3, stdout: "", stderr: expect.stringContaining("its pool has 0 free of 2") });
  // The script of the last release sends what is printed to libvirt's log.
  expect(await host.spawn(["hook", "qemu", "stranger", "migrate"], { input: stranger }).done).toMatchObject({
    stdout: "",
  });
});

test("through the installed hook, a VM with the last release's metadata arrives on another VF", async () => {
  const [source, host] = [await installed("L40S", CAD), await installed("L40S", CAD)];
  await attached(source, "traveller", "cad");
  await running(host, "resident", "cad");
  const { stdout } = hook(host, "traveller", "migrate", source.guests.definition("traveller"));
  expect(hook(host, "traveller", "prepare", stdout).status).toBe(0);
  expect(await host.list("--owner", "traveller")).toMatchObject([{ state: "active", parent: sourcesIn(stdout)[0] }]);
  expect(Object.keys(tally(await host.list(), "parent"))).toHaveLength(2);
});

test.each([
  [
    "virsh alone",
    (host: SimRig) =>
      fs.writeFileSync(
        host.path(HOOK),
        fs.readFileSync(host.path(HOOK), "utf8").replaceAll(process.execPath, "/no/node"),
      ),
  ],
  ["a worker, where virsh fails", (host: SimRig) => fs.rmSync(host.path("/usr/bin/virsh"))],
])("the hook's started has the types noted by %s, and libvirt does not wait for that", async (_by, spoil) => {
  const host = await installed();
  await attached(host, "vm");
  expect(hook(host, "vm", "prepare")).toMatchObject({ status: 0, stdout: "" });
  host.guests.start("vm");
  spoil(host);
  expect(hook(host, "vm", "started")).toMatchObject({ status: 0, stdout: "", stderr: "" });
  await expect
    .poll(async () => parseDomain(await liveXml(host, "vm")).run?.devices, { timeout: 30_000 })
    .toEqual([{ uuid: (await host.list())[0].uuid, type: "GRID T4-8Q" }]);
});
