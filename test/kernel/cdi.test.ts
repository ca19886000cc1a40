import { expect, onTestFinished, test } from "vitest";
import { freshLab, PODMAN } from "./lab-rig";

test("podman starts a container with a vGPU's VFIO node, by its CDI name", async () => {
  const host = await freshLab();
  onTestFinished(
    async () => void (await host.try(`${PODMAN} rm -ft0 vgpu; rm -rf /var/run/cdi/vgpuctl.json /tmp/rootfs`)),
  );
  await host.apply({ desk: { type: "T4-2Q", count: 2 } });
  const [{ name, uuid }] = (await host.json("cdi")).devices;
  const group = await host.sh(`basename $(readlink /sys/bus/mdev/devices/${uuid}/iommu_group)`);
  await host.sh("mkdir -p /tmp/rootfs && cp $(which busybox) /tmp/rootfs");
  const run = (flags: string, script: string) =>
    host.sh(
      `timeout 200 ${PODMAN} run ${flags} --network none --device ${name} --rootfs /tmp/rootfs /busybox sh -c '${script}'`,
    );

  const seen = await run("--rm", "/busybox ls /dev/vfio; /busybox env | /busybox grep ^VGPU_");
  expect(seen.split("\n")).toEqual([group, "vfio", expect.stringContaining(`=/sys/bus/mdev/devices/${uuid}`)]);

  await run("--detach --name vgpu", `exec /busybox sleep 600 3<>/dev/vfio/${group}`);
  const ownerOf = async () => (await host.list()).find((device) => device.uuid === uuid).owner;
  await expect.poll(ownerOf, { timeout: 60_000 }).toMatchObject({ kind: "process", running: true });
  expect((await host.vgpuctl("destroy", "--force", uuid)).status).toBe(4);
});
