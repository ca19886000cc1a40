import { expect, test } from "vitest";
import { tally } from "../support/rig";
import { BY_HAND, T4_A } from "../support/scenarios";
import { freshLab, installedLab } from "./lab-rig";

const SOON = { timeout: 180_000, interval: 2000 };

test("with no command typed, an edit, a driver reload and a power cut all end with the right devices", async () => {
  const host = await installedLab();
  await host.config({ gpus: [{ match: "A10", vfs: "all" }] });
  await host.profiles({
    desk: { type: "T4-2Q", count: 2 },
    cad: { type: "A10-8Q", count: 2 },
    render: { type: "A10-8Q" },
  });
  await expect.poll(() => host.mdevs(), SOON).toHaveLength(4);
  const pooled = await host.mdevs();
  await host.define("auto");
  const [taken] = await host.ok("attach", "auto", "cad");
  const [onDemand] = await host.ok("attach", "auto", "render");
  await host.sh("virsh autostart auto && sync");

  await host.reloadDriver();
  await expect.poll(() => host.mdevs(), SOON).toEqual(pooled);
  await host.powerCycle();
  await expect.poll(() => host.sh("ls /run/libvirt/qemu | grep -c auto.xml; true"), SOON).toBe("1");
  await expect.poll(() => host.sh("timeout 100 virsh domstate auto"), SOON).toBe("running");
  expect(await host.mdevs()).toEqual([...pooled, onDemand].sort());
  expect(await host.json("show", taken)).toMatchObject({ owner: { name: "auto", running: true } });
  expect(tally(await host.json("doctor"), "status").fault).toBeUndefined();
  expect(await host.sh("journalctl -b -u vgpuctl -p info -o cat")).toContain(`restored ${taken}`);

  // So soon after a boot, the daemon waits for a driver, but not for ever.
  await host.stop("auto");
  await host.sh("rmmod simgpu && systemctl restart vgpuctl");
  expect(tally(await host.list(), "state")).toEqual({ pending: 4, standby: 1 });
  await host.sh("modprobe simgpu");
  await expect.poll(() => host.mdevs(), SOON).toEqual(pooled);
});

test("with the daemon stopped: a libvirtd restart, a hot-plug, a kill, a save and a rename", async () => {
  const host = await installedLab();
  await host.sh("systemctl stop vgpuctl");
  await host.apply({ serial: { type: "mtty-2" }, spare: { type: "T4-2Q", count: 1 } });
  const [spare] = await host.mdevs();
  await host.define("vm");
  const [uuid] = await host.ok("attach", "vm", "serial");
  await host.start("vm");
  await host.sh("systemctl restart libvirtd");
  await host.sh(`vgpuctl show ${spare} --xml | virsh attach-device vm /dev/stdin --live`);
  expect((await host.list()).map(({ owner }) => owner)).toMatchObject(
    Array(2).fill({ name: "vm", kind: "libvirt", running: true }),
  );
  await host.sh("pkill -9 qemu-system");
  await expect.poll(() => host.mdevs(), SOON).toEqual([spare]);

  // The lab's kernel cannot track a device's dirty pages, so QEMU must be told to save the VM without that.
  const options = ["x-device-dirty-page-tracking=off", "enable-migration=on"].map(
    (option) => `<qemu:arg value='-global'/><qemu:arg value='vfio-pci.${option}'/>`,
  );
  const xml = (await host.sh("virsh dumpxml vm")).replace(
    "<domain ",
    "<domain xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0' ",
  );
  await host.write(
    "/tmp/vm.xml",
    xml.replace("</domain>", `<qemu:commandline>${options.join("")}</qemu:commandline></domain>`),
  );
  await host.sh(
    "virsh define /tmp/vm.xml && virsh domrename vm renamed && virsh start renamed && virsh managedsave renamed",
  );
  await host.profiles({ serial: { type: "mtty-1" }, spare: { type: "T4-2Q", count: 1 } });
  expect(await host.json("show", uuid)).toMatchObject({ state: "standby", owner: { name: "renamed", running: false } });
  expect(await host.start("renamed")).toMatchObject({ status: 0 });
  expect(await host.json("show", uuid)).toMatchObject({ state: "active", type: "mtty-2" });

  await host.ok("detach", "renamed");
  await host.ok("uninstall");
  expect(await host.sh("virsh domstate renamed")).toBe("running");
  expect(await host.sh("virsh dumpxml --inactive renamed")).not.toMatch(/hostdev|vgpuctl/);
});

test("mdevctl stop is vetoed for a held device, and works for an idle one", async () => {
  const host = await installedLab();
  await host.sh(`mdevctl start -u ${BY_HAND} -p ${T4_A} -t nvidia-231`);
  const kill = await host.qemu("holder", BY_HAND);
  const vetoed = await host.try(`timeout 100 mdevctl stop -u ${BY_HAND}`);
  expect(vetoed).toMatchObject({ status: 1, stderr: expect.stringContaining("in use by holder") });
  await kill();
  await host.sh(`mdevctl stop -u ${BY_HAND}`);
  expect(await host.mdevs()).toEqual([]);
});

test("run gives a QEMU that goes into the background its device until it ends", async () => {
  const host = await freshLab();
  await host.profiles({ p: { type: "T4-2Q" } });
  await host.sh(
    "vgpuctl run p -- qemu-system-x86_64 -name wrapped -nodefaults -display none -m 32 -S -daemonize -device vfio-pci,sysfsdev={sysfs} >/dev/null 2>&1",
  );
  const [device] = await host.list();
  expect(device).toMatchObject({ state: "active", owner: { name: "wrapped", kind: "qemu", running: true } });
  await host.sh(`kill ${device.owners[0].pid}`);
  await expect.poll(() => host.mdevs(), SOON).toEqual([]);
});

test("udev wakes the daemon, and one card's VFs make at most two passes", async () => {
  const host = await installedLab();
  await host.sh(
    "systemctl stop vgpuctl; /usr/lib/nvidia/sriov-manage -d 0000:3d:00.0; udevadm settle; rm -f /run/vgpuctl/wake /var/lib/vgpuctl/state.db",
  );
  await host.sh("systemd-run --unit counted --service-type notify -p NotifyAccess=all vgpuctl daemon --verbose");
  const passes = async () =>
    Number(
      await host.sh(
        "journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID counted) | grep -c 'Pass done'; true",
      ),
    );
  try {
    await expect.poll(passes, SOON).toBe(1);
    await host.sh("/usr/lib/nvidia/sriov-manage -e 0000:3d:00.0; udevadm settle; test -e /run/vgpuctl/wake");
    await expect.poll(() => host.sh("journalctl -u counted -o cat"), SOON).toContain("gpu-appeared 0000:3d:00.0");
    await host.sh("sleep 3");
    expect((await passes()) - 1).toBeLessThanOrEqual(2);
  } finally {
    await host.sh("systemctl stop counted");
  }
});
