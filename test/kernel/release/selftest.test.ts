import { expect, test } from "vitest";
import { A10 } from "../../support/scenarios";
import { driverOf, FLEX, L40S, RTX } from "../../support/scheme-stories";
import { freshLab } from "../lab-rig";

const [T4, P40, UHD] = ["0000:3b:00.0", "0000:82:00.0", "0000:00:02.0"];

test("selftest passes on each kind of card, and leaves nothing behind", async () => {
  const host = await freshLab();
  await host.config({
    gpus: [
      // With few VFs in use, each size is full sooner.
      { match: A10, vfs: 3 },
      { match: L40S, vfs: 3 },
      { match: FLEX, vfs: 2 },
      { match: RTX, passthrough: true },
    ],
  });
  await host.ok("apply");
  for (const gpu of [P40, UHD, A10, L40S, FLEX, RTX]) {
    const { status, stdout, stderr } = await host.vgpuctl("selftest", gpu);
    expect([status, stdout], stderr).toEqual([0, expect.stringMatching(/^ok +fill[^]*^ok +in-use guard/m)]);
  }
  expect([await host.list(), await host.mdevs(), await driverOf(host, RTX)]).toEqual([[], [], "nvidia"]);
});

test("selftest exits 1 on a driver that refuses or miscounts, and a kill leaves nothing past the next command", async () => {
  const host = await freshLab();
  await host.failCreates(1);
  expect(await host.vgpuctl("selftest", UHD)).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("refused (EIO)"),
  });

  const count = `/sys/class/mdev_bus/${UHD}/mdev_supported_types/i915-GVTg_V5_8/available_instances`;
  await host.sh(`echo 9 >/run/nine && mount --bind /run/nine ${count}`);
  const miscounted = await host.vgpuctl("selftest", UHD).finally(() => host.sh(`umount ${count}`));
  expect(miscounted).toMatchObject({ status: 1, stdout: expect.stringContaining("the driver shows room for") });
  expect(await host.mdevs()).toEqual([]);

  await host.write("/sys/module/simgpu/parameters/create_delay_ms", "300");
  await host.sh(`
    vgpuctl selftest ${T4} >/dev/null 2>&1 &
    while kill -0 $! && [ $(ls /sys/bus/mdev/devices | wc -l) -lt 3 ]; do sleep 0.1; done
    kill -9 $!; sleep 1`);
  expect((await host.mdevs()).length).toBeGreaterThan(2);
  await host.ok("apply");
  expect([await host.list(), await host.mdevs()]).toEqual([[], []]);
});
