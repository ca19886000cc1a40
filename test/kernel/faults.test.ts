import { expect, test } from "vitest";
import { tally, uuids } from "../support/rig";
import { T4_A, T4_B } from "../support/scenarios";
import { L40S } from "../support/scheme-stories";
import { freshLab } from "./lab-rig";

const FAULTS = "/sys/module/simgpu/parameters";

test("a power cut in the middle of an apply, just after a reported create, loses and leaks nothing", async () => {
  const host = await freshLab();
  await host.profiles({ p: { type: "T4-1Q", count: 12 } });
  await host.sh("sync");
  const [reported] = await host.ok("create", "--type", "P40-8Q", "--owner", "vm");
  await host.sh(`echo 1000 >${FAULTS}/create_delay_ms; setsid -f vgpuctl apply >/dev/null 2>&1
    until [ $(ls /sys/bus/mdev/devices | wc -l) -gt 3 ]; do sleep 0.1; done`);
  await host.powerCycle();
  await host.ok("apply");
  const devices = await host.list();
  expect(uuids(devices)).toEqual(await host.mdevs());
  expect(tally(devices, "lifetime")).toEqual({ pool: 12, manual: 1 });
  expect(devices.find(({ uuid }) => uuid === reported).owner.name).toBe("vm");
});

test("destroy raced against a starting QEMU never blocks, and exactly one of them gets the device", async () => {
  const host = await freshLab();
  const made = await host.ok("create", "--type", "T4-1Q", "--count", "12");
  // Each round starts QEMU sooner if it lost the last and later if it won, which closes in on the moment of removal.
  const rounds = await host.sh(`
    delay=1500 step=800
    for uuid in ${made.join(" ")}; do
      timeout 100 vgpuctl destroy $uuid >/dev/null 2>&1 & destroy=$!
      sleep $((delay / 1000)).$(printf %03d $((delay % 1000)))
      qemu-system-x86_64 -nodefaults -display none -m 32 -S -daemonize -device vfio-pci,sysfsdev=/sys/bus/mdev/devices/$uuid >/dev/null 2>&1
      qemu=$?; wait $destroy; echo "destroy $?, qemu $qemu, $([ -e /sys/bus/mdev/devices/$uuid ] && echo there || echo gone)"
      if [ $qemu = 0 ]; then delay=$((delay + step)); else delay=$((delay > step ? delay - step : 0)); fi
      step=$((step * 3 / 4)); pkill -9 qemu-system || true
    done`);
  expect([...new Set(rounds.split("\n"))].sort()).toEqual(["destroy 0, qemu 1, gone", "destroy 4, qemu 0, there"]);
});

test("libvirt's hooks, the daemon and the CLI run together", async () => {
  const host = await freshLab();
  await host.profiles({ p: { type: "T4-2Q" }, pool: { type: "T4-2Q", count: 2 } });
  await host.sh("vgpuctl install");
  for (const vm of ["a", "b"]) await host.define(vm);
  await host.ok("attach", "a", "p");
  const results = await Promise.all([
    host.try("timeout 200 virsh start a && timeout 200 virsh destroy a"),
    host.try("vgpuctl attach b p && timeout 200 virsh start b"),
    host.try("vgpuctl destroy $(vgpuctl create p) && vgpuctl apply && timeout 100 virsh list"),
  ]);
  expect(results).toMatchObject(Array(3).fill({ status: 0 }));
  expect(tally(await host.list(), "state")).toEqual({ active: 3, standby: 1 });
});

test("a driver that hangs reads holds up one command, and none after it", async () => {
  const host = await freshLab();
  const [there] = await host.ok("create", "--type", "T4-2Q");
  await host.write(`${FAULTS}/stuck`, T4_A);
  expect(await host.json("create", "--type", "T4-2Q")).toMatchObject([{ gpu: T4_B }]);
  const inDriver = async () => Number(await host.sh("pgrep -cx cat"));
  const before = await inDriver();
  expect(await host.vgpuctl("destroy", there)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("does not answer"),
  });
  expect(tally(await host.list(), "state")).toEqual({ active: 2 });
  expect(await inDriver()).toBe(before);
  await host.sh(`echo >${FAULTS}/stuck; while pgrep -x cat; do sleep 0.2; done`);
  await host.ok("destroy", there);
});

test("a vendor-VFIO device that comes after its command was killed is removed, not left as foreign", async () => {
  const host = await freshLab();
  await host.enableVfs(L40S);
  await host.sh(`echo 25000 >${FAULTS}/create_delay_ms; vgpuctl create --type L40S-4Q >/dev/null 2>&1 & command=$!
    until ls -l /proc/$(pgrep -nP $command node)/fd 2>&1 | grep -q current_vgpu_type; do sleep 0.2; done; kill -9 $command`);
  await host.ok("apply");
  await host.sh("while pgrep -x node; do sleep 0.2; done");
  const made = () => host.sh(`cat /sys/bus/pci/devices/${L40S}/virtfn*/nvidia/current_vgpu_type | grep -cv ^0; true`);
  expect(await made()).toBe("1");
  await host.ok("apply");
  expect([await made(), await host.list()]).toEqual(["0", []]);
});

test("on a disk that is full or read-only, a change fails cleanly and list works", async () => {
  const host = await freshLab();
  const state = "/var/lib/vgpuctl";
  await host.sh(`mkdir ${state} && mount -t tmpfs -o size=1m,mode=700 tmpfs ${state}`);
  try {
    const made = await host.ok("create", "--type", "T4-1Q");
    for (const fault of [`cat /dev/zero >${state}/filler; true`, `rm ${state}/filler; mount -o remount,ro ${state}`]) {
      await host.sh(fault);
      expect(await host.vgpuctl("destroy", ...made)).toMatchObject({
        status: 1,
        stderr: expect.stringContaining("full or read-only"),
      });
      expect(await host.list()).toMatchObject([{ uuid: made[0], lifetime: "manual", state: "active" }]);
    }
  } finally {
    await host.sh(`umount ${state}`);
  }
});

test("a user's process cannot pass as a VM's owner by its name, even with the device open", async () => {
  const host = await freshLab();
  const [uuid] = await host.ok("create", "--type", "T4-1Q");
  await host.define("real", uuid);
  const node = `/dev/vfio/${(await host.json("show", uuid)).iommuGroup}`;
  await host.write(
    "/tmp/pose",
    `exec 3<>${node}; exec -a kvm bash -c 'sleep 100 3>&-; :' -id 104 -name guest=real,debug-threads=on`,
  );
  await host.sh(`chmod 666 ${node}; systemd-run --unit poser --service-type exec --uid nobody bash /tmp/pose`);
  try {
    await expect.poll(async () => (await host.list())[0].owners, { timeout: 60_000 }).toHaveLength(2);
    const [{ owners }] = await host.list();
    expect(owners).toMatchObject([
      { id: expect.stringMatching(/^process:/) },
      { kind: "libvirt", name: "real", running: false },
    ]);
  } finally {
    await host.sh("systemctl stop poser");
  }
});

test("a user's files can neither pass for a device, nor keep root from looking", async () => {
  const host = await freshLab();
  const [first, second] = await host.ok("create", "--type", "T4-1Q", "--count", "2");
  const [file, otherDevice] = (await host.sh(`readlink /sys/bus/mdev/devices/{${first},${second}}/iommu_group`))
    .split("\n")
    .map((group) => `/dev/vfio/${group.split("/").at(-1)}`);
  await host.write(
    "/tmp/forge",
    `set -e; mount -t tmpfs tmpfs /dev/vfio; touch ${file} ${otherDevice}; mount --bind /dev/null ${otherDevice}
    exec 3<${file} 4<${otherDevice}
    cd /dev/vfio; long=$(printf %0250d 0); for _ in {1..20}; do mkdir $long; cd $long; done; exec 5>deep
    exec sleep 300`,
  );
  await host.sh(
    "systemd-run --unit forger --service-type exec --uid nobody unshare --map-root-user --mount bash /tmp/forge",
  );
  try {
    await expect
      .poll(() => host.sh("readlink /proc/$(pgrep -xu nobody sleep)/fd/3; true"), { timeout: 60_000 })
      .toBe(file);
    expect(await host.list()).toMatchObject([{ owner: null }, { owner: null }]);
    await host.ok("destroy", first, second);
  } finally {
    await host.sh("systemctl stop forger");
  }
});
