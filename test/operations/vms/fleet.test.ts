import { expect, onTestFinished, test, vi } from "vitest";
import { Reconciler } from "../../../src/daemon/reconciler";
import { Engine } from "../../../src/engine/engine";
import { asPlanned } from "../../support/dry-run";
import { attached, clone, editDomain, installed, ownersOf, untilEdited } from "../../support/libvirt";
import { PROFILES } from "../../support/rig";
import { demoHost, type SimRig } from "../../support/sim";

const DESK = { type: "T4-2Q", vms: ["desk-*", "kiosk"] };

const reconcilerOf = async (host: SimRig) =>
  new Reconciler(await host.host(), { setsUpGpus: true, sharedProfiles: false, editsVms: true });

async function daemonOf(host: SimRig) {
  const reconciler = await reconcilerOf(host);
  return async () => (await reconciler.reconcile()).reshapeVms();
}

test("apply gives each VM that a profile names its devices, and only --prune takes them back", async () => {
  const host = await installed("T4", { desk: { ...DESK, count: 4 } });
  for (const vm of ["desk-1", "desk-2", "kiosk", "kiosk-2"]) await host.define(vm);
  await asPlanned(host, "apply");
  expect(Object.keys(await ownersOf(host)).sort()).toEqual(["desk-1", "desk-2", "kiosk"]);
  await host.ok("set", "kiosk-2", "desk");
  const owners = await ownersOf(host);

  const kept = await host.apply({ desk: { ...DESK, vms: "desk-*", count: 4 } });
  expect(kept).toMatchObject({ changes: [], notes: [expect.stringContaining('"kiosk"')] });
  expect((await asPlanned(host, "apply", "--prune")).actions).toEqual(["detach"]);
  expect(await ownersOf(host)).toEqual({ ...owners, kiosk: undefined });
});

test("the daemon serves a VM that is defined later or redefined without its device, and backs off from one that fails", async () => {
  const host = await installed("T4", { desk: { ...DESK, count: 1 } });
  const pass = await daemonOf(host);
  await pass();
  await host.define("desk-1");
  const bare = host.guests.definition("desk-1");
  await pass();
  await host.write("/etc/libvirt/qemu/desk-1.xml", bare);
  await pass();
  expect(Object.keys(await ownersOf(host))).toEqual(["desk-1"]);

  await host.define("desk-2");
  for (let round = 0; round < 2; round++)
    expect((await pass()).troubles).toEqual([expect.stringMatching(/^VM "desk-2": No room/)]);
  expect((await host.json("history")).filter(({ event }) => event === "refused")).toHaveLength(1);
});

test("a VM that two profiles name is an error with both lines, and set does not fight a profile", async () => {
  const host = await installed("T4x2", {});
  await host.write(`${PROFILES}/a.yaml`, "name: a\ntype: T4-2Q\nvms: desk-*\n");
  await host.write(`${PROFILES}/b.yaml`, "name: b\nvms: d*-1\ntype: T4-4Q\n");
  for (const vm of ["desk-1", "desk-2"]) await host.define(vm);
  const { status, stderr } = await asPlanned(host, "apply");
  expect([status, stderr]).toEqual([2, expect.stringMatching(/b\.yaml:2: .*"desk-1".*a\.yaml:3/)]);
  expect(Object.keys(await ownersOf(host))).toEqual(["desk-2"]);
  expect(await host.vgpuctl("set", "desk-2", "b")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("a.yaml:3"),
  });
});

test("while a file is broken, no VM loses or changes its device", async () => {
  const host = await installed("T4x2", { desk: DESK });
  await host.define("desk-1");
  await host.ok("apply");
  const xml = host.guests.definition("desk-1");
  await host.write(`${PROFILES}/test.yaml`, "name: desk\ntype: [");
  expect((await host.vgpuctl("apply", "--prune")).status).toBe(2);
  expect(host.guests.definition("desk-1")).toBe(xml);
});

test.each([
  ["T4", { type: "T4-2Q" }],
  ["L40S", { type: "L40S-12Q", count: 3 }],
])("on %s, clones get devices of their own, and the template keeps its own", async (gpus, desk) => {
  const host = await installed(gpus, {});
  await host.apply({ desk });
  const [own] = await attached(host, "template");
  for (const name of ["a-clone", "z-clone"]) await clone(host, "template", name);
  await asPlanned(host, "apply");
  const owners = await ownersOf(host);
  expect(owners.template).toEqual([own]);
  expect(new Set(Object.values(owners).flat()).size).toBe(3);
  for (const vm of ["a-clone", "template"]) expect((await host.start(vm)).status).toBe(0);
});

test("a clone that starts before apply is told to try again, and can, unless its pool is empty", async () => {
  const host = await installed("T4", {});
  await host.apply({ desk: { type: "T4-2Q", count: 2 } });
  const [own] = await attached(host, "template");
  await clone(host, "template", "clone");
  await untilEdited(host, "clone", async () => expect((await host.start("clone")).stderr).toContain("Try again"));
  expect((await host.start("clone")).status).toBe(0);
  expect((await ownersOf(host)).template).toEqual([own]);
  await clone(host, "template", "late");
  expect((await host.start("late")).stderr).toContain("Raise its count");
});

test("every fix that doctor names for a VM works", async () => {
  const host = await installed("T4x2", {});
  await host.apply({ desk: DESK, pool: { type: "T4-8Q", count: 1 }, plain: { type: "T4-2Q" } });
  const findings = async () =>
    JSON.parse((await host.vgpuctl("doctor", "--json")).stdout).filter(
      ({ check, status }) => ["devices", "pools", "vms"].includes(check) && status !== "ok",
    );
  const drifts = [
    () => host.define("desk-1"),
    async () => host.ok("destroy", (await host.mdevs())[0]),
    () => attached(host, "template", "plain").then(() => clone(host, "template", "clone")),
    () => host.profiles({ desk: { type: "T4-2Q" }, pool: { type: "T4-8Q", count: 1 }, plain: { type: "T4-2Q" } }),
    async () => {
      await attached(host, "cad", "pool");
      await editDomain(host, "cad", "</devices>", "<graphics type='vnc'/></devices>");
      await host.profiles({ pool: { type: "T4-16Q", count: 1, display: true }, plain: { type: "T4-2Q" } });
    },
  ];
  for (const drift of drifts) {
    await drift();
    const [finding, ...others] = await findings();
    expect(others).toEqual([]);
    await host.ok(...finding.fix.split(" ").slice(1));
    expect(await findings(), finding.fix).toEqual([]);
  }
});

test("the daemon's pass ends between two VMs when it is told to stop", async () => {
  const host = await demoHost("T4", { desk: { type: "T4-1Q", vms: ["desk-*"] } });
  for (const vm of ["desk-1", "desk-2", "desk-3"]) await host.define(vm);
  const stopping = new AbortController();
  const real = await host.host();
  const run: typeof real.run = (program, args, options) => {
    // As a signal comes: in a later turn of the event loop.
    if (args.includes("define")) setImmediate(() => stopping.abort());
    return real.run(program, args, options);
  };
  const reconciler = new Reconciler({ ...real, run }, { setsUpGpus: true, sharedProfiles: false, editsVms: true });
  await (await reconciler.reconcile()).reshapeVms(stopping.signal);
  expect(Object.keys(await ownersOf(host))).toEqual(["desk-1"]);
});

test("new VMs are served in few sessions, and no lease is left though the last of them fails", async () => {
  const host = await installed("T4", { desk: { ...DESK, count: 3 } });
  const names = ["desk-1", "desk-2", "desk-3"];
  for (const vm of [...names, "desk-4"]) await host.define(vm);
  const pass = await (await reconcilerOf(host)).reconcile();
  const sessions = vi.spyOn(Engine.prototype, "withLock");
  onTestFinished(() => sessions.mockRestore());

  expect((await pass.reshapeVms()).troubles).toEqual([expect.stringMatching(/^VM "desk-4": No room/)]);
  // The one that is refused takes two, and one ends the last lease.
  expect(sessions.mock.calls.length).toBeLessThanOrEqual(names.length + 3);
  for (const vm of names) expect((await host.start(vm)).status).toBe(0);
});

test("a pass that is stopped after one new VM leaves that VM free to start", async () => {
  const host = await installed("T4", { desk: DESK });
  for (const vm of ["desk-1", "desk-2"]) await host.define(vm);
  const pass = await (await reconcilerOf(host)).reconcile();
  const stopping = new AbortController();
  const edit = vi.spyOn(Engine.prototype, "executeOnVm").mockImplementation(function (this: Engine, ...args) {
    stopping.abort();
    edit.mockRestore();
    return this.executeOnVm(...args);
  });
  await pass.reshapeVms(stopping.signal);
  expect(Object.keys(await ownersOf(host))).toEqual(["desk-1"]);
  expect((await host.start("desk-1")).status).toBe(0);
});
