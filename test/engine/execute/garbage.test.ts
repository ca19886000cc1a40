import os from "node:os";
import { expect, test, vi } from "vitest";
import { Engine } from "../../../src/engine/engine";
import { HostLock } from "../../../src/engine/host-lock";
import { kernelError } from "../../../src/host/host";
import { runJobs } from "../../../src/operations/jobs";
import { Machine } from "../../../src/simulator/machine";
import { attached, installed } from "../../support/libvirt";

/** Runs the VMs, and stops them 40 s apart under a grace of 60 s. From then on, each batch of steps takes a minute. */
async function stoppedInTurn(gpus: string, type: string, vms: string[]) {
  const host = await installed(gpus, { desk: { type }, whole: { type: "T4-16Q" } });
  await host.config({ grace: "60s" });
  const wanted = await attached(host, "next", "whole");
  for (const vm of vms) {
    await attached(host, vm);
    await host.start(vm);
  }
  let uptime = os.uptime();
  vi.spyOn(os, "uptime").mockImplementation(() => uptime);
  for (const vm of vms) {
    await host.stop(vm);
    uptime += 40;
  }
  const { yielding } = HostLock.prototype;
  vi.spyOn(HostLock.prototype, "yielding").mockImplementation(function (...args) {
    return yielding.apply(this, args).finally(() => (uptime += 60));
  });
  return { host, wanted };
}

test("a start gets the room of a device whose grace ends while another is removed", async () => {
  const { host, wanted } = await stoppedInTurn("T4", "T4-8Q", ["a", "b"]);
  expect(await host.start("next")).toMatchObject({ status: 0, stderr: "" });
  expect(await host.mdevs()).toEqual(wanted);
});

test("a start gets the room of a device whose grace ends while another GPU refuses", async () => {
  const { host, wanted } = await stoppedInTurn("T4x2", "T4-8Q", ["a"]);
  await host.failCreates(1);
  expect(await host.start("next")).toMatchObject({ status: 0, stderr: "" });
  expect(await host.mdevs()).toEqual(wanted);
});

test("a job does not end and leave its device, whose grace has ended while another was removed", async () => {
  const { host } = await stoppedInTurn("T4", "T4-8Q", ["a", "b"]);
  const engine = Engine.real(await host.host());
  await engine.withStore(({ jobs }) => {
    const [first, second] = ["a", "b"].map((vm) => jobs.all().find(({ owner }) => owner.name === vm));
    jobs.reschedule(first, { dueMs: os.uptime() * 1000 + 3_600_000 });
    jobs.reschedule(second, { dueMs: 0 });
  });
  await runJobs(engine);
  expect(await host.mdevs()).toEqual([]);
});

test("a job does not end and leave its device, which an ending process still had open", async () => {
  const { host } = await stoppedInTurn("T4", "T4-8Q", ["a"]);
  vi.spyOn(os, "uptime").mockReturnValue(os.uptime() + 60);
  const write = vi.fn().mockRejectedValueOnce(kernelError("HELD"));
  host.intercept(write);
  await runJobs(Engine.real(await host.host()));
  expect(write).toHaveBeenCalledOnce();
  await runJobs(Engine.real(await host.host()));
  expect(await host.mdevs()).toEqual([]);
});

test("a device is freed when its QEMU ends only after libvirt has given the VM up", async () => {
  const host = await installed("T4", { desk: { type: "T4-8Q" } });
  await attached(host, "stuck");
  await host.start("stuck");
  const kill = vi.spyOn(Object.getPrototypeOf(host.guests), "kill").mockImplementationOnce(() => undefined);
  await host.stop("stuck");
  await runJobs(Engine.real(await host.host()));
  expect(await host.mdevs()).toHaveLength(1);
  host.guests.kill(kill.mock.calls[0][0]);
  await runJobs(Engine.real(await host.host()));
  expect(await host.mdevs()).toEqual([]);
});

test.each(["HELD", "EBUSY"])("a device whose removal ends in %s as its VM stops is freed later", async (code) => {
  const host = await installed("T4", { desk: { type: "T4-8Q" } });
  await attached(host, "slow");
  await host.start("slow");
  // `intercept` does not reach the hooks that the simulated libvirt calls.
  const { write } = Machine.prototype;
  const refusing = vi.spyOn(Machine.prototype, "write").mockImplementation(function (file, text) {
    if (file.endsWith("/remove")) throw kernelError(code);
    write.call(this, file, text);
  });
  await host.stop("slow");
  expect(await host.mdevs()).toHaveLength(1);
  refusing.mockRestore();
  await runJobs(Engine.real(await host.host()), { retry: true });
  expect(await host.mdevs()).toEqual([]);
});
