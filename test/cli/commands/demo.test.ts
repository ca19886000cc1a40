import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { demoHost, scratch } from "../../support/sim";

test("the demo shows devices, an owner and an explained refusal", async () => {
  const host = await demoHost("none");
  const { status, stdout, stderr } = await host.spawn(["demo"], { env: { TMPDIR: scratch() } }).done;
  expect(status).toBe(0);
  expect(stdout).toMatch(/desktop +T4-2Q .* active +desk-07 \(libvirt, running\)/);
  expect(stderr).toMatch(/No room for .*sizes cannot mix/s);
});

test("the tour of containers shows slices of each kind, an owner and both refusals", async () => {
  const host = await demoHost("none");
  const { status, stdout, stderr } = await host.spawn(["demo", "--driver", "CUDA"], { env: { TMPDIR: scratch() } })
    .done;
  expect(status).toBe(0);
  expect(stdout).toMatch(/hami .*driver .* jupyter \(container, running\).* mig /s);
  expect(stderr).toMatch(/hami needs HAMi-core's library.*No room for "notebook"/s);
});

test.each([
  [["--driver", "rocm"], "--driver is vgpu or cuda"],
  [["--driver", "cuda", "--gpus", "UHD630"], 'no simulated "UHD630" on the cuda driver'],
  [["--driver", "cuda", "--gpus", "zz"], "There are: T4, A10, A40, L40S, RTX4090, A100, H100, HGX,"],
])("demo %j is refused, and builds nothing", async (flags, message) => {
  const root = path.join(scratch(), "new");
  const result = await (await demoHost("none")).vgpuctl("demo", root, ...flags);
  expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
  expect(fs.existsSync(root)).toBe(false);
});

test("demo builds 32 P40s, and only a root that it marked is simulated", async () => {
  const host = await demoHost("none");
  const root = path.join(scratch(), "new");
  await host.ok("demo", root, "--gpus", "p40x32");
  expect(await host.json("gpus", "--root", root)).toHaveLength(32);
  fs.rmSync(`${root}/.vgpuctl-demo.json`);
  const result = await host.vgpuctl("create", "--root", root, "--type", "P40-1Q", "--gpu", "3b:00.0");
  expect(result).toMatchObject({ status: 1, stderr: expect.stringContaining("no device appeared") });
});
