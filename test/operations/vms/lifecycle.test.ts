import os from "node:os";
import { afterEach, expect, test, vi } from "vitest";
import { Engine } from "../../../src/engine/engine";
import { parseDomain } from "../../../src/platforms/libvirt/domain";
import { unprepareVm } from "../../../src/operations/vms/lifecycle";
import { withRealHooks } from "../../support/hooks";
import { attached, hook, installed } from "../../support/libvirt";
import { PROFILES, tally } from "../../support/rig";
import { vmStories } from "../../support/vm-stories";

const DEFINED = "/etc/libvirt/qemu";

afterEach(() => void vi.restoreAllMocks());

vmStories(installed);

test("from prepare to release a lease protects the device, and only that VM's release ends it", async () => {
  const host = await installed();
  const [uuid] = await attached(host, "vm");
  await host.define("other", uuid);
  expect(hook(host, "vm", "prepare")).toMatchObject({ status: 0, stdout: "" });
  expect(hook(host, "vm", "prepare").status).toBe(0);
  expect([hook(host, "other", "prepare").status, hook(host, "other", "release").status]).toEqual([4, 0]);
  await host.ok("apply");
  expect((await host.vgpuctl("destroy", "--force", uuid)).status).toBe(4);
  hook(host, "vm", "release");
  expect(await host.mdevs()).toEqual([]);
});

test("a lease whose VM never ran lapses, and one whose VM runs does not", async () => {
  const host = await installed();
  await attached(host, "lost");
  const [running] = await attached(host, "runs");
  hook(host, "lost", "prepare");
  await host.start("runs");
  const later = os.uptime() + 301;
  vi.spyOn(os, "uptime").mockReturnValue(later);
  await host.ok("apply");
  expect(await host.mdevs()).toEqual([running]);
});

test("a rename keeps the device, and an undefine ends it", async () => {
  const host = await installed();
  const [uuid] = await attached(host, "old");
  await host.write(`${DEFINED}/new.xml`, host.guests.definition("old").replace(">old<", ">new<"));
  await host.undefine("old");
  await host.start("new");
  await host.undefine("new");
  await host.ok("apply");
  expect(await host.list()).toMatchObject([{ uuid, state: "active", owner: { name: "new" } }]);
  host.guests.stop("new");
  host.machine.boot();
  await host.ok("apply");
  expect(await host.list()).toEqual([]);
});

test.each([
  ["on demand", {}, "on-demand", 1],
  ["from a full pool", { count: 2 }, "pool", 2],
])("XML copied from another host, under any prefix, is served %s", async (_, more, lifetime, total) => {
  const source = await installed();
  const [uuid] = await attached(source, "vm");
  const host = await installed("P40", { Desk: { type: "P40-4Q", ...more } });
  await host.ok("apply");
  await host.write(`${DEFINED}/vm.xml`, source.guests.definition("vm").replace(/vgpuctl(?=:dev|=)/g, "x"));
  expect(await host.start("vm")).toMatchObject({ status: 0 });
  expect(await host.list("--owner", "vm")).toMatchObject([{ uuid, lifetime, typeName: "GRID P40-4Q" }]);
  expect(await host.mdevs()).toHaveLength(total);
});

test("after a lost database, metadata rebuilds the records", async () => {
  const host = await installed("T4x2", { desk: { type: "T4-8Q" }, pool: { type: "T4-2Q", count: 2 } });
  await host.ok("apply");
  for (const [vm, profile] of [
    ["runs", "desk"],
    ["off", "desk"],
    ["pooled", "pool"],
  ])
    await attached(host, vm, profile);
  await host.start("runs");
  const before = await host.list();
  await host.remove("/var/lib/vgpuctl");
  await host.ok("adopt", "--all");
  expect(await host.list()).toEqual(before);
  await host.remove("/var/lib/vgpuctl");
  await host.start("pooled");
  expect(await host.list("--owner", "pooled")).toMatchObject([{ lifetime: "pool", owner: { running: true } }]);
});

test("a VM starts on its pool device before apply has run, and with a damaged database", async () => {
  const host = await installed("T4x2", { desk: { type: "T4-8Q", count: 3, placement: { policy: "spread" } } });
  await host.ok("apply");
  const [uuid] = await attached(host, "vm");
  const { gpu } = await host.json("show", uuid);
  host.machine.boot();
  await host.start("vm");
  expect(await host.json("show", uuid)).toMatchObject({ gpu, state: "active" });
  await host.stop("vm");
  await host.write("/var/lib/vgpuctl/state.db", "damaged".repeat(1000));
  expect((await host.start("vm")).status).toBe(0);
});

test("within its grace a device stays, and is reused by a quick restart", async () => {
  const host = await installed();
  await host.config({ grace: "5m" });
  const [uuid] = await attached(host, "vm");
  await host.start("vm");
  // Without the hook's release, which would leave a process waiting out the grace.
  host.guests.stop("vm");

  const engine = Engine.real(await host.host());
  await unprepareVm(engine, parseDomain(host.guests.definition("vm")));
  expect(engine.jobsLeft()).toMatchObject([{ kind: "free", uuids: [uuid] }]);
  await host.ok("apply");
  expect(await host.mdevs()).toEqual([uuid]);
  expect((await host.start("vm")).status).toBe(0);
  expect(tally(await host.json("history"), "event")).toMatchObject({ created: 1 });
});

test("a start that needs the room of a device in its grace waits, and without a daemon the device still goes", async () => {
  const host = await installed("T4", { desk: { type: "T4-16Q" } });
  await host.config({ grace: "1500ms" });
  await attached(host, "a");
  const second = await attached(host, "b");
  await host.start("a");
  // The grace begins before the event of the stop is written.
  const stopping = Date.now();
  await host.stop("a");
  expect(await host.start("b")).toMatchObject({ status: 0 });
  expect(await host.mdevs()).toEqual(second);
  const removal = (await host.json("history")).find(({ event }) => event === "removed");
  expect(Date.parse(removal.time) - stopping).toBeGreaterThan(1400);
  await withRealHooks(() => host.stop("b"));
  await expect.poll(() => host.mdevs(), { timeout: 30_000 }).toEqual([]);
  await host.ok("apply");
});

test("a restored VM gets its old type back, and a fresh start follows the profile", async () => {
  const host = await installed();
  await attached(host, "vm");
  await host.start("vm");
  await host.stop("vm");
  await host.profiles({ desk: { type: "T4-4Q" } });
  expect(hook(host, "vm", "restore")).toMatchObject({ status: 0, stdout: "" });
  await host.start("vm");
  expect(await host.list()).toMatchObject([{ typeName: "GRID T4-8Q" }]);
  await host.stop("vm");
  await host.start("vm");
  expect(await host.list()).toMatchObject([{ typeName: "GRID T4-4Q" }]);
});

test("a VM starts as it last did while its profile is half-written", async () => {
  const host = await installed();
  const made = await attached(host, "vm");
  await host.write(`${PROFILES}/test.yaml`, "name: desk\nty");
  expect((await host.start("vm")).status).toBe(0);
  expect(await host.mdevs()).toEqual(made);
});

test("a start that would have to wait out a longer grace than a hook may take is refused with the reason", async () => {
  const host = await installed("T4", { desk: { type: "T4-16Q" } });
  await host.config({ grace: "5m" });
  for (const vm of ["first", "second"]) await attached(host, vm);
  await host.start("first");
  host.guests.stop("first");
  await unprepareVm(Engine.real(await host.host()), parseDomain(host.guests.definition("first")));
  expect((await host.start("second")).stderr).toMatch(
    /exit status 3: No room for "second" yet: .* \d+ s of grace left/,
  );
  expect((await host.json("history")).at(-1)).toMatchObject({ event: "refused", owner: { name: "second" } });
});
