import { expect, test } from "vitest";
import { installed } from "../../support/libvirt";
import { FIRST } from "../../support/nvidia";

test("undrain fails if a VM that was to spread out cannot be edited, and opens the GPU all the same", async () => {
  const host = await installed("L40Sx2", {});
  for (const vm of ["d1", "d2", "d3", "d4"]) await host.define(vm);
  await host.apply({ d: { type: "L40S-24Q", vms: ["d*"] } });
  await host.ok("drain", FIRST);
  const refusal = { status: 1, stdout: "", stderr: "error: no space left" };
  host.alter = (real) => ({
    ...real,
    run: (program, args, options) =>
      args.includes("define") ? Promise.resolve(refusal) : real.run(program, args, options),
  });
  expect(await host.vgpuctl("undrain", FIRST)).toMatchObject({
    status: 1,
    stdout: `${FIRST} takes devices again.\n`,
    stderr: expect.stringContaining("no space left"),
  });
});
