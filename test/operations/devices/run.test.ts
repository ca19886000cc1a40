import { expect, test } from "vitest";
import { Engine } from "../../../src/engine/engine";
import { runJobs } from "../../../src/operations/jobs";
import { demoHost } from "../../support/sim";

const SOON = { timeout: 30_000 };
const onDemand = () => demoHost("A10", { p: { type: "A10-12Q" } });

test("run fills in the devices, passes on the exit status, and frees them", async () => {
  const host = await onDemand();
  const script = 'test -e "$1/mdev_type" && echo "$0 $2 $3 $VGPUCTL_UUID"; exit 7';
  const result = await host.spawn([
    "run",
    "p",
    "--count",
    "2",
    "--",
    "sh",
    "-c",
    script,
    "{uuid}",
    "{sysfs}",
    "at={address}",
    "{uuid:1}",
  ]).done;
  expect(result).toMatchObject({
    status: 7,
    stderr: "",
    stdout: expect.stringMatching(/^(\S{36}) at=0000:3b:00.4 (\S{36}) \1 \2\n$/),
  });
  expect([await host.mdevs(), await host.list()]).toEqual([[], []]);
});

test("a command that is missing gives 127, a full host 3, and neither leaves a device", async () => {
  const host = await onDemand();
  expect((await host.spawn(["run", "p", "--", "/no/such/vmm"]).done).status).toBe(127);
  expect(await host.spawn(["run", "p", "--count", "3", "--", "echo", "ran"]).done).toMatchObject({
    status: 3,
    stdout: "",
  });
  expect((await host.vgpuctl("run", "p", "--", "echo", "{uuid:1}")).status).toBe(2);
  expect(await host.list()).toEqual([]);
});

test("while it runs the pool device is held and the lock is free, and a signal reaches the command", async () => {
  const host = await demoHost("T4");
  await host.apply({ p: { type: "T4-2Q", count: 1 } });
  const { child, output, done } = host.spawn(["run", "p", "--", "sh", "-c", "echo up; exec sleep 100"]);
  await expect.poll(() => output.stdout, SOON).toBe("up\n");
  expect((await host.vgpuctl("destroy", "--force", ...(await host.mdevs()))).status).toBe(4);
  expect((await host.spawn(["run", "p", "--", "true"]).done).status).toBe(3);
  child.kill("SIGTERM");
  expect((await done).status).toBe(143);
  expect(await host.list()).toMatchObject([{ state: "active", owner: null }]);
});

test("a VMM in the background keeps its device, and frees it though it ends in the middle of a look at the host", async () => {
  const host = await onDemand();
  const script = 'echo "$0"; until [ -e "$1" ]; do sleep 0.1; done';
  const { output, done } = host.spawn(["run", "p", "--", "sh", "-c", script, "{uuid}", host.path("/forked")]);
  await expect.poll(() => output.stdout, SOON).toMatch(/\n$/);
  // A simulated process is among a device's holders and yet is not alive, as one that has just ended.
  const kill = await host.qemu("forked", output.stdout.trim());
  await host.write("/forked", "");
  expect(await done).toMatchObject({ status: 0 });
  await runJobs(Engine.real(await host.host()));
  expect(await host.mdevs()).toHaveLength(1);
  await kill();
  await expect.poll(() => host.mdevs(), SOON).toEqual([]);
});
