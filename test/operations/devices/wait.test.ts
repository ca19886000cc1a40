import { expect, test } from "vitest";
import { tally } from "../../support/rig";
import { demoHost, type SimRig } from "../../support/sim";

const SOON = { timeout: 30_000 };

async function full() {
  const host = await demoHost("T4", { p: { type: "T4-16Q" } });
  return { host, uuid: (await host.ok("create", "p"))[0] };
}

const untilQueued = (host: SimRig, length: number) =>
  expect.poll(async () => (await host.json("status")).waiting.length, SOON).toBe(length);

test.each(["create p --wait 1m", "run p --wait 1m -- true"])(
  "vgpuctl %s holds no lock, goes on when there is room, and leaves one event",
  async (line) => {
    const { host, uuid } = await full();
    const waiting = host.vgpuctl(...line.split(" "));
    await untilQueued(host, 1);
    expect((await host.vgpuctl("create", "p", "--wait", "300ms")).status).toBe(3);
    await host.ok("destroy", uuid);
    expect(await waiting).toMatchObject({ status: 0, stderr: expect.stringContaining("place 1") });
    expect(tally(await host.json("history"), "event")).toMatchObject({ created: 2, refused: 1, waited: 1 });
    await untilQueued(host, 0);
  },
);

test("a later request goes ahead only on a GPU that no earlier one could use, and a VM does not queue", async () => {
  const big = { type: "T4-16Q", placement: { gpus: "3b:00.0" } };
  const host = await demoHost("T4x2", { small: { type: "T4-8Q" }, big });
  await host.ok("install");
  await host.define("vm");
  await host.ok("set", "vm", "small");
  const [first] = await host.ok("create", "small", "--gpu", "3b:00.0");
  const large = host.vgpuctl("create", "big", "--wait", "1m");
  await untilQueued(host, 1);
  expect(await host.json("create", "small", "--count", "2")).toMatchObject([{ gpu: "0000:3c:00.0" }, {}]);
  expect((await host.vgpuctl("create", "small")).stderr).toContain("earlier requests are waiting");
  const later = host.vgpuctl("create", "small", "--wait", "1m");
  await untilQueued(host, 2);
  expect((await host.start("vm")).status).toBe(0);
  await host.stop("vm");

  await host.ok("destroy", first);
  const { status, stdout } = await large;
  expect([status, (await host.json("status")).waiting]).toMatchObject([0, [{ place: 1, profile: "small" }]]);
  await host.ok("destroy", stdout.trim());
  expect((await later).status).toBe(0);
});

test("a waiter that is killed gives up its place", async () => {
  const host = await demoHost("T4", { small: { type: "T4-8Q" }, big: { type: "T4-16Q" } });
  await host.ok("create", "small");
  const { child } = host.spawn(["create", "big", "--wait", "1h"]);
  await untilQueued(host, 1);
  const later = host.vgpuctl("create", "small", "--wait", "1h");
  await untilQueued(host, 2);
  child.kill("SIGKILL");
  expect((await later).status).toBe(0);
});

test("neither a mistake nor a request that could never fit is waited on", async () => {
  const { host } = await full();
  expect((await host.vgpuctl("create", "nothing", "--wait", "1h")).status).toBe(2);
  expect((await host.vgpuctl("create", "p", "--wait", "soon")).stderr).toContain("--wait takes a time");
  expect(await host.vgpuctl("create", "p", "--count", "2", "--wait", "1h")).toMatchObject({
    status: 3,
    stderr: expect.stringContaining("does not wait"),
  });
});

test("a waiter outlasts damage to the file that it watches", async () => {
  const { host, uuid } = await full();
  const { output, done } = host.spawn(["create", "p", "--wait", "1m"]);
  await expect.poll(() => output.stderr, SOON).toContain("place 1");
  await host.write("/run/vgpuctl/turns", "{");
  await untilQueued(host, 1);
  await host.ok("destroy", uuid);
  expect((await done).status).toBe(0);
});
