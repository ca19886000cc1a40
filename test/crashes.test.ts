import { expect, test } from "vitest";
import { atEveryBoundary } from "./support/crash";
import { tally, uuids } from "./support/rig";
import { demoHost, type SimRig } from "./support/sim";

const attributes = { "nvidia/vgpu_params": "a=1" };

/** After any command that takes the lock, kernel and records agree. */
async function settled(host: SimRig) {
  await host.ok("adopt", "--all", "--dry-run");
  expect(await host.json("adopt", "--all")).toEqual([]);
  const devices = await host.list();
  expect(uuids(devices)).toEqual(await host.mdevs());
  return devices;
}

test("create is whole or nothing", async () => {
  const boundaries = await atEveryBoundary(async (crash) => {
    const host = await demoHost("T4", { p: { type: "T4-2Q", attributes } });
    crash(host);
    const { status } = await host.vgpuctl("create", "p", "--count", "3", "--owner", "vm");
    expect(await settled(host)).toMatchObject(Array(status === 0 ? 3 : 0).fill({ owner: { name: "vm" } }));
  });
  expect(boundaries).toBe(12);
});

test("destroy leaves each device whole or gone", async () => {
  const boundaries = await atEveryBoundary(async (crash) => {
    const host = await demoHost("T4");
    const made = await host.ok("create", "--type", "T4-2Q", "--count", "2", "--owner", "vm");
    crash(host);
    await host.vgpuctl("destroy", "--force", ...made);
    for (const device of await settled(host)) expect(device.owner.name).toBe("vm");
  });
  expect(boundaries).toBe(4);
});

test("a move loses no UUID and no attribute, and the next apply ends the job", async () => {
  const a = { type: "T4-2Q", count: 4, placement: { policy: "spread" }, attributes };
  const boundaries = await atEveryBoundary(async (crash) => {
    const host = await demoHost("T4x2");
    await host.apply({ a });
    const before = await host.mdevs();
    await host.profiles({ a, b: { type: "T4-8Q", count: 2 } });
    crash(host);
    await host.vgpuctl("apply");
    expect(uuids((await settled(host)).filter(({ profile }) => profile === "a"))).toEqual(before);
    for (const uuid of before) expect(await host.read(`/sys/bus/mdev/devices/${uuid}/nvidia/vgpu_params`)).toBe("a=1");
    await host.ok("apply");
    expect(tally(await settled(host), "profile")).toEqual({ a: 4, b: 2 });
  });
  expect(boundaries).toBe(16);
});

test("a half-made device that a VM has taken is kept", async () => {
  await atEveryBoundary(async (crash) => {
    const host = await demoHost("T4");
    crash(host);
    await host.vgpuctl("create", "--type", "T4-2Q", "--count", "2");
    const taken = (await host.mdevs()).slice(0, 1);
    for (const uuid of taken) await host.qemu("quick", uuid);
    expect(uuids(await settled(host))).toEqual(expect.arrayContaining(taken));
  });
});
