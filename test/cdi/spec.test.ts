import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { uuids } from "../support/rig";
import { demoHost } from "../support/sim";

const SPEC = "/var/run/cdi/vgpuctl.json";

test("cdi names each free pool device, with its VFIO nodes", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 3 } });
  const [taken, labelled, free] = uuids(await host.list());
  await host.define("vm", taken);
  await host.ok("assign", labelled, "container");
  await host.ok("create", "desk");

  const planned = await host.json("cdi", "--dry-run");
  expect(fs.existsSync(host.path(SPEC))).toBe(false);
  expect(await host.json("cdi")).toEqual({ ...planned, dryRun: false });
  expect(planned.devices.map(({ name }) => name)).toEqual([`vgpuctl/vgpu=${labelled}`, `vgpuctl/vgpu=${free}`]);
  const entry = (uuid: string) => {
    const group = host.machine.tree.linkName(`/sys/bus/mdev/devices/${uuid}/iommu_group`);
    const deviceNodes = [{ path: "/dev/vfio/vfio" }, { path: `/dev/vfio/${group}` }];
    const env = [expect.stringMatching(`^VGPU_\\w+=/sys/.*/${uuid}$`)];
    return {
      name: uuid,
      containerEdits: { deviceNodes, env, hooks: [expect.objectContaining({ hookName: "createRuntime" })] },
    };
  };
  const devices = [entry(labelled), entry(free)];
  expect(JSON.parse(await host.read(SPEC))).toEqual({ cdiVersion: "0.5.0", kind: "vgpuctl/vgpu", devices });
});

test("when the pool has gone, so has the spec", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 1 } });
  await host.ok("cdi");
  await host.apply({}, "--prune");
  expect(await host.vgpuctl("cdi")).toEqual({
    status: 0,
    stdout: "",
    stderr: expect.stringContaining("No pool device"),
  });
  expect(fs.existsSync(host.path(SPEC))).toBe(false);
});

test("where the kernel has iommufd, a container gets its nodes too", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 1 } });
  const [uuid] = await host.mdevs();
  for (const file of ["/dev/iommu", "/dev/vfio/devices/vfio7", `/sys/bus/mdev/devices/${uuid}/vfio-dev/vfio7/dev`])
    await host.write(file, "");
  await host.ok("cdi");
  const [{ containerEdits }] = JSON.parse(await host.read(SPEC)).devices;
  expect(containerEdits.deviceNodes.slice(2)).toEqual([{ path: "/dev/iommu" }, { path: "/dev/vfio/devices/vfio7" }]);
});

test("a container does not start on a group that another device has got behind vgpuctl's back", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 1 } });
  const [uuid] = await host.mdevs();
  await host.ok("cdi");
  const [{ path, args }] = JSON.parse(await host.read(SPEC)).devices[0].containerEdits.hooks;
  const runHook = () => spawnSync(path, args.slice(1), { encoding: "utf8" });
  expect(runHook().status).toBe(0);

  await host.reloadDriver();
  await host.createByHand("0000:3b:00.0", "nvidia-231", crypto.randomUUID());
  expect(runHook()).toMatchObject({ status: 1, stderr: expect.stringContaining("Run: vgpuctl cdi") });
  await host.createByHand("0000:3b:00.0", "nvidia-231", uuid);
  expect(runHook().status).toBe(1);
});

test("without the daemon, the spec follows every command", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 3 } });
  await host.ok("cdi");
  const published = async () =>
    JSON.parse(await host.read(SPEC))
      .devices.map(({ name }) => name)
      .sort();
  await host.define("vm");
  await host.ok("attach", "vm", "desk");
  const [gone, left] = uuids((await host.list()).filter(({ owner }) => !owner));
  expect(await published()).toEqual([gone, left].sort());
  await host.ok("destroy", gone);
  expect(await published()).toEqual([left]);
  host.machine.boot();
  await host.ok("apply");
  expect(await published()).toEqual(uuids((await host.list()).filter(({ owner }) => !owner)).sort());
});

test("the spec names no device of a failed GPU, and names them again once it is sound", async () => {
  const host = await demoHost("T4");
  await host.apply({ desk: { type: "T4-2Q", count: 2 } });
  await host.ok("cdi");
  await host.write("/sys/module/simgpu/parameters/lost", "0000:3b:00.0");
  await host.vgpuctl("apply");
  expect(fs.existsSync(host.path(SPEC))).toBe(false);
  await host.write("/sys/module/simgpu/parameters/lost", "");
  await host.ok("apply");
  expect(JSON.parse(await host.read(SPEC)).devices).toHaveLength(2);
});
