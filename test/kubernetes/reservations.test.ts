import { spawnSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { loadProfiles } from "../../src/config/load";

import { release } from "../../src/engine/claims/release";
import { Engine } from "../../src/engine/engine";
import { type Allocation } from "../../src/kubernetes/allocations";
import { writeClaimFiles } from "../../src/kubernetes/claim-files";
import { type OnDemandOffer, onDemandOffersOf } from "../../src/kubernetes/on-demand-offers";
import { reserve } from "../../src/kubernetes/reservations";
import { ACTIVE_PARTITIONS } from "../../src/simulator/fmpm";
import { demoHost, type SimRig } from "../support/sim";

describe("a reservation", () => {
  const allocation = (uid: string, offers: OnDemandOffer[]): Allocation => ({
    ...{ namespace: "ns", name: uid, uid, podClaimName: null },
    grants: offers.map(({ uuid }) => ({ request: "vgpu", device: uuid, uuid, adminAccess: false })),
  });

  async function claim(rig: SimRig, uid: string, choose: (offers: OnDemandOffer[]) => OnDemandOffer[]) {
    const host = await rig.host();
    const { profiles } = await loadProfiles(host);
    return Engine.real(host).withLock((session) =>
      reserve(
        session,
        "node",
        profiles,
        allocation(uid, choose(onDemandOffersOf("node", profiles, session.snapshot.gpus))),
      ),
    );
  }

  const SIZES = { large: { type: "T4-8Q" }, small: { type: "T4-4Q" } };

  test("is whole or nothing", async () => {
    const host = await demoHost("T4", SIZES);
    await expect(claim(host, "mixed", (offers) => [offers[0], offers[2]])).rejects.toThrow("sizes cannot mix");
    expect(await host.list()).toEqual([]);
  });

  test("leaves another profile's reserve alone, and has its own profile's again after a reboot", async () => {
    const host = await demoHost("T4", { ...SIZES, large: { ...SIZES.large, reserve: 2 } });
    await expect(claim(host, "small", (offers) => [offers[2]])).rejects.toThrow('kept for 2 devices of "large"');
    await claim(host, "large", (offers) => [offers[0]]);
    host.machine.boot();
    await claim(host, "large", (offers) => [offers[0]]);
    expect(await host.list()).toMatchObject([{ state: "active", owner: { name: "ns/large" } }]);
  });

  test("starts no container on a group that another device has got while the agent was down", async () => {
    const host = await demoHost("T4", SIZES);
    const devices = await claim(host, "pod", (offers) => [offers[0]]);
    await Engine.real(await host.host()).withLock((session) =>
      writeClaimFiles(session, allocation("pod", devices as never), devices),
    );
    const [{ containerEdits }] = JSON.parse(await host.read("/var/run/cdi/vgpuctl-claim-pod.json")).devices;
    const runHooks = () =>
      (containerEdits.hooks ?? []).map(({ path, args }) => spawnSync(path, args.slice(1), { encoding: "utf8" }));
    expect(runHooks().filter(({ status }) => status !== 0)).toEqual([]);

    await host.reloadDriver();
    const other = crypto.randomUUID();
    await host.createByHand("0000:3b:00.0", "nvidia-231", other);
    const group = await host.linkName(`/sys/bus/mdev/devices/${other}/iommu_group`);
    expect(containerEdits.deviceNodes).toContainEqual({ path: `/dev/vfio/${group}` });
    expect(runHooks()).toMatchObject([{ status: 1, stderr: expect.stringContaining("The agent writes it anew") }]);
  });

  test("waits out the grace of the device that had its room", async () => {
    const host = await demoHost("T4", SIZES);
    await host.config({ grace: "500ms" });
    await claim(host, "first", (offers) => [offers[0]]);
    await Engine.real(await host.host()).withLock((session) => release(session, "kubernetes:first"));
    await claim(host, "second", (offers) => [offers[2]]);
    expect(await host.list()).toMatchObject([{ profile: "small", owner: { name: "ns/second" } }]);
  });

  test("of a pooled GPU activates its NVLink partition, until it is released", async () => {
    const host = await demoHost("HGX");
    await host.config({ gpus: [{ match: "H100", passthrough: true }] });
    await host.apply({ whole: { type: "passthrough", count: 1 } });
    const pooled = await host.list();
    await claim(host, "pod", () => pooled);
    expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toHaveLength(1);
    await Engine.real(await host.host()).withLock((session) => release(session, "kubernetes:pod"));
    expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toEqual([]);
  });

  test("is the owner that list shows, also while the pod's VMM holds the device", async () => {
    const host = await demoHost("T4", SIZES);
    const [{ uuid }] = await claim(host, "vm", (offers) => [offers[0]]);
    await host.qemu("guest=ns_vm", uuid);
    expect(await host.list()).toMatchObject([{ owner: { name: "ns/vm", kind: "kubernetes", running: true } }]);
    await expect(claim(host, "other", (offers) => [offers[0]])).rejects.toThrow("belongs to ns/vm");
  });
});
