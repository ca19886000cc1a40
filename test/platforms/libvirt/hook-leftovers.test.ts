import fs from "node:fs";
import { expect, test } from "vitest";
import { attached, hook, installed } from "../../support/libvirt";

test("a start that fails after prepare leaves no file of its VM in /run", async () => {
  const host = await installed();
  await attached(host, "vm");
  const left = () => fs.readdirSync(host.path("/run/vgpuctl")).filter((name) => name.startsWith("starting-"));
  expect([hook(host, "vm", "prepare").status, left()]).toEqual([0, ["starting-vm.run"]]);
  expect([hook(host, "vm", "release").status, left()]).toEqual([0, []]);
});
