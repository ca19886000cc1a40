import { expect, test } from "vitest";
import { AUDIO, driverOf, RTX } from "../support/scheme-stories";
import { labWithSchemes } from "./lab-rig";

test("a power cut loses no device of these schemes, and a report of the real sysfs reads back", async () => {
  const host = await labWithSchemes();
  await host.apply({
    l40s: { type: "L40S-4Q", count: 2 },
    flex: { type: "vf", count: 1 },
    whole: { type: "passthrough", count: 1 },
  });
  await host.define("vm");
  for (const profile of ["l40s", "whole"]) await host.ok("attach", "vm", profile);
  await host.sh("sync");
  const before = await host.list();
  await host.powerCycle();
  expect(await host.list()).toEqual(before);
  expect(await host.start("vm")).toMatchObject({ status: 0 });
  expect(await driverOf(host, AUDIO)).toBe("vfio-pci");

  await host.sh("rm -rf /tmp/report && vgpuctl doctor --report /tmp/report");
  const offered = (gpus) => gpus.map(({ address, scheme, model, numa }) => ({ address, scheme, model, numa }));
  expect(offered(await host.json("gpus", "--root", "/tmp/report"))).toEqual(offered(await host.json("gpus")));
  await host.stop("vm");
  await host.ok("detach", "vm");
  await host.apply({}, "--prune");
  expect(await driverOf(host, RTX)).toBe("nvidia");
});
