import fs from "node:fs";
import { expect, test } from "vitest";
import { noteChild } from "../../src/host/children";
import { parseCardList } from "../../src/simulator/card-list";
import { FIRST } from "../support/nvidia";
import { demoHost, type SimRig } from "../support/sim";

const NEEDS_RESET = "/sys/module/simgpu/parameters/needs_reset";
const SECOND = "0000:3c:00.0";

/** Runs the vgpuctl commands that a hint ends with. */
async function runCommandsOf(host: SimRig, hint: string) {
  for (const line of /: (vgpuctl .*)$/.exec(hint)![1].split(" && ")) await host.ok(...line.split(" ").slice(1));
}

interface Story {
  gpus: string;
  profile: object;
  before(host: SimRig): Promise<unknown>;
  request?: string[];
  hint: RegExp;
  /** Does what the hint says. */
  follow(host: SimRig, hint: string): Promise<unknown>;
}

const DESK = { type: "T4-8Q" };
const drainBoth = async (host: SimRig) => [await host.ok("drain", FIRST), await host.ok("drain", SECOND)];

const STORIES: Record<string, Story> = {
  "drained cards": {
    gpus: "T4x2",
    profile: DESK,
    before: drainBoth,
    request: ["create", "p", "--count", "3"],
    hint: /^Open what is drained/,
    follow: runCommandsOf,
  },
  "a drained host": {
    gpus: "T4x2",
    profile: DESK,
    before: (host) => host.ok("drain", "--all"),
    hint: /undrain --all$/,
    follow: runCommandsOf,
  },
  "a drained card beside a full one": {
    gpus: "T4x2",
    profile: DESK,
    before: async (host) => [await host.ok("drain", SECOND), await host.ok("create", "p", "--count", "2")],
    hint: /^Freeing 1 idle device.* vgpuctl undrain 0000:3c:00.0$/,
    follow: runCommandsOf,
  },
  "a pool that a drained card leaves short": {
    gpus: "T4x2",
    profile: { ...DESK, count: 3 },
    before: (host) => host.ok("drain", SECOND),
    request: ["apply"],
    hint: /^A count of 2 would fit\. .*undrain/,
    follow: runCommandsOf,
  },
  "a pool that is too large": {
    gpus: "T4",
    profile: { ...DESK, count: 3 },
    before: async () => undefined,
    request: ["apply"],
    hint: /^A count of 2 would fit\.$/,
    follow: (host) => host.profiles({ p: { ...DESK, count: 2 } }),
  },
  "a pool that has yet to be filled": {
    gpus: "T4",
    profile: { ...DESK, count: 2 },
    before: (host) => host.define("vm"),
    request: ["set", "vm", "p"],
    hint: /^Fill it with/,
    follow: runCommandsOf,
  },
  "a pool that cannot be filled": {
    gpus: "T4",
    profile: { ...DESK, count: 2 },
    before: async (host) => [await host.define("vm"), await host.ok("drain", FIRST)],
    request: ["set", "vm", "p"],
    hint: /^Open what is drained/,
    follow: async (host, hint) => [await runCommandsOf(host, hint), await host.ok("apply")],
  },
  "a pool whose free devices are on a drained card": {
    gpus: "T4",
    profile: { ...DESK, count: 2 },
    before: async (host) => [await host.define("vm"), await host.ok("apply"), await host.vgpuctl("drain", FIRST)],
    request: ["set", "vm", "p"],
    hint: /^Open what is drained/,
    follow: async (host, hint) => [await runCommandsOf(host, hint), await host.ok("apply")],
  },
  "VFs that are off": {
    gpus: "A10",
    profile: { type: "A10-2Q" },
    before: async (host) => host.machine.setVfs(FIRST, 0),
    hint: /^Give 0000:3b:00.0 vfs: all in config.yaml/,
    follow: async (host, hint) => [
      await host.config({ gpus: [{ match: FIRST, vfs: "all" }] }),
      await runCommandsOf(host, hint),
    ],
  },
  "a card that needs a reset": {
    gpus: "T4",
    profile: DESK,
    before: async (host) => [await host.write(NEEDS_RESET, FIRST), await host.ok("apply")],
    hint: /^Repair 0000:3b:00.0/,
    follow: async (host) => [await host.remove(NEEDS_RESET), await host.ok("apply")],
  },
  "a card that has gone": {
    gpus: "T4x2",
    profile: DESK,
    async before(host) {
      await host.ok("create", "p", "--count", "2", "--gpu", FIRST);
      host.machine.boot(parseCardList("T4"));
      await host.ok("apply");
    },
    hint: /Or put 0000:3c:00.0 back/,
    follow: async (host) => host.machine.boot(parseCardList("T4x2")),
  },
  "a card that a stopped VM names whole": {
    gpus: "T4",
    profile: DESK,
    before: (host) => host.define("whole", FIRST),
    hint: /^Take 0000:3b:00.0 out of the VM "whole"\.$/,
    follow: (host) => host.undefine("whole").then(() => host.define("whole")),
  },
  "an ignored card": {
    gpus: "T4",
    profile: DESK,
    before: (host) => host.config({ gpus: [{ match: "T4", ignore: true }] }),
    hint: /^Take ignore: true for 0000:3b:00.0 out/,
    follow: (host) => host.config({}),
  },
  "a profile that leaves out the card with room": {
    gpus: "T4x2",
    profile: { ...DESK, placement: { gpus: [FIRST] } },
    before: (host) => host.ok("create", "p", "--count", "2", "--owner", "job"),
    hint: /Or allow 0000:3c:00.0, which has room, among the gpus/,
    follow: (host) => host.profiles({ p: { ...DESK, placement: { gpus: [FIRST, SECOND] } } }),
  },
  "a card that is full of another size": {
    gpus: "T4",
    profile: DESK,
    before: (host) => host.ok("create", "--type", "T4-16Q"),
    hint: /^Freeing 1 idle device \(\w+\)/,
    follow: (host, hint) => host.ok("destroy", /\((\w+)\)/.exec(hint)![1]),
  },
  "another pool in the way": {
    gpus: "T4",
    profile: DESK,
    before: (host) => host.apply({ p: DESK, big: { type: "T4-16Q", count: 1 } }),
    hint: /if the count of "big" is lowered too/,
    follow: (host) => host.apply({ p: DESK, big: { type: "T4-16Q", count: 0 } }),
  },
};

test.each(Object.entries(STORIES))("the advice for %s works", async (_, story) => {
  const { request = ["create", "p"] } = story;
  const host = await demoHost(story.gpus, { p: story.profile });
  await story.before(host);
  const { status, stdout } = await host.vgpuctl(...request, "--json");
  const { error, shortfalls } = JSON.parse(stdout);
  const { hint } = error ?? shortfalls[0];
  expect([status, hint]).toEqual([3, expect.stringMatching(story.hint)]);
  await story.follow(host, hint);
  await host.ok(...request);
});

test("a VM that names a VF of a full card is told of the drained one, and starts once that is open", async () => {
  const host = await demoHost("L40Sx2", { p: { type: "L40S-48Q" } });
  await host.ok("install");
  await host.ok("drain", FIRST);
  for (const vm of ["a", "b"]) await host.define(vm).then(() => host.ok("set", vm, "p"));
  await host.start("a");
  const { stderr } = await host.start("b");
  expect(stderr).toMatch(/0000:3b:00.0 +L40S +is drained/);
  await runCommandsOf(host, /.*undrain \S+/.exec(stderr)![0]);
  expect((await host.start("b")).status).toBe(0);
});

test("a request that a stalled driver keeps out is told to wait for it, and is met once that answers", async () => {
  const host = await demoHost("T4", { p: DESK });
  // This process stands for a writer that has been left behind in the driver.
  noteChild((await host.host()).files, "writers", process.pid);
  const write = fs.openSync(host.path(`/sys/class/mdev_bus/${FIRST}/mdev_supported_types/nvidia-233/create`), "a");
  const { stdout } = await host.vgpuctl("create", "p", "--json");
  fs.closeSync(write);
  expect(JSON.parse(stdout).error.hint).toMatch(/^Wait for the driver of 0000:3b:00.0, or reload it/);
  await host.ok("create", "p");
});

test("a request for too many is told how many fit", async () => {
  const host = await demoHost("T4x2", { p: DESK });
  const { stderr } = await host.vgpuctl("create", "p", "--count", "5");
  await host.ok("create", "p", "--count", /There is room for (\d+), so ask for no more\.$/m.exec(stderr)![1]);
  expect(await host.list()).toHaveLength(4);
});

test("a card that has gone is named, with the advice to put it back", async () => {
  const host = await demoHost("T4,P40", { p: DESK });
  await host.define("vm");
  await host.ok("set", "vm", "p");
  host.machine.boot(host.machine.cards.slice(1).map(({ slot }) => slot));
  expect((await host.vgpuctl("create", "p")).stderr).toMatch(
    /:\n +0000:3b:00.0 +- +is no longer in this machine\n.*P40.*\nPut 0000:3b:00.0 back/,
  );
});

test("the one GPU that matters comes first, and a full card is called full", async () => {
  const host = await demoHost("P40x4,T4", { p: DESK });
  await host.ok("create", "--type", "T4-16Q");
  const { stdout, stderr } = await host.vgpuctl("create", "p", "--json");
  expect(stderr.split("\n").slice(1, 3)).toEqual([
    expect.stringMatching(/Tesla T4 +full, 1 of 1$/),
    expect.stringMatching(/0000:3b:00.0 and 3 more +Tesla P40 +does not offer this type$/),
  ]);
  expect(JSON.parse(stdout).error.gpus).toHaveLength(5);
});

test("apply does not advise apply", async () => {
  const host = await demoHost("T4", { cad: { type: "T4-4Q", count: 1, vms: ["cad-*"] } });
  await host.ok("create", "--type", "T4-16Q", "--owner", "render");
  await host.define("cad-1");
  const { stderr } = await host.vgpuctl("apply");
  expect(stderr).toMatch(/VM "cad-1": No room[^]*Freeing 1 device \(render/);
  expect(stderr).not.toContain("vgpuctl apply");
});
