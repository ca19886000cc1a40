import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { demoHost } from "../support/sim";

test("install and uninstall are idempotent, and leave other people's files alone", async () => {
  const host = await demoHost("T4");
  for (const file of ["/etc/libvirt/hooks/qemu", "/etc/libvirt/hooks/qemu.d/theirs"]) await host.write(file, "theirs");
  const files = () => execFileSync("find", [host.path("/etc"), host.path("/usr"), "-type", "f"]).toString();
  const before = files();
  const { written } = await host.json("install", "--dry-run");
  expect(files()).toBe(before);
  expect((await host.json("install")).written).toEqual(written);
  expect((await host.json("install")).written).toEqual([]);
  expect((await host.json("uninstall")).removed).toEqual(written);
  expect((await host.json("uninstall")).removed).toEqual([]);
  await host.write("/etc/libvirt/hooks/qemu.d/vgpuctl", "theirs");
  expect((await host.vgpuctl("install")).status).toBe(1);
  await host.ok("uninstall");
  expect(await host.read("/etc/libvirt/hooks/qemu.d/vgpuctl")).toBe("theirs");
});

test.each(["/run/vgpuctl/notes/busy@1", "/var/lib/vgpuctl/state.db"])(
  "uninstall lists its files and succeeds though %s is damaged, and says what it cannot tell",
  async (file) => {
    const host = await demoHost("T4");
    const { written } = await host.json("install");
    await host.write(file, "{");
    const { status, stdout, stderr } = await host.vgpuctl("uninstall", "--json");
    expect([status, JSON.parse(stdout).removed]).toEqual([0, written]);
    expect(stderr).toContain(`cannot be told in full: ${host.path(file)} is damaged`);
  },
);
