import fs from "node:fs";
import { expect, test } from "vitest";
import { cudaHost, slice } from "../support/containers";
import { demoHost, scratch, type SimRig } from "../support/sim";

/** A child gets the umask that its parent has as it is started. */
async function under(umask: number, host: SimRig, ...args: string[]) {
  const before = process.umask(umask);
  const { done } = host.spawn(args);
  process.umask(before);
  const { status, stdout, stderr } = await done;
  expect(status, stderr).toBe(0);
  return stdout;
}

const modeOf = (file: string) => (fs.statSync(file).mode & 0o7777).toString(8);

test.each(["077", "000"])("what others read or run has its own mode under umask %s", async (umask) => {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation: "hami", count: 1 }) });
  for (const command of ["install", "apply"]) await under(parseInt(umask, 8), host, command);
  const [spec] = host.machine.tree.list("/var/run/cdi");
  const modes = {
    "/var/run/cdi": "755",
    [`/var/run/cdi/${spec}`]: "644",
    "/etc/libvirt/hooks/qemu.d": "755",
    "/etc/libvirt/hooks/qemu.d/vgpuctl": "755",
    "/etc/systemd/system": "755",
    "/etc/systemd/system/vgpuctl.service": "644",
    "/usr/local/share/man/man8/vgpuctl.8": "644",
    "/run/vgpuctl-slices": "711",
    "/run/vgpuctl": "700",
    "/var/lib/vgpuctl/state.db": "600",
  };
  expect(Object.fromEntries(Object.keys(modes).map((file) => [file, modeOf(host.path(file))]))).toEqual(modes);
});

test("the command of run, and the folder of a report, keep the caller's umask", async () => {
  const host = await demoHost("T4", { p: { type: "T4-2Q" } });
  expect(await under(0o027, host, "run", "p", "--", "sh", "-c", "umask")).toBe("0027\n");
  const report = `${scratch()}/report`;
  await under(0o077, host, "doctor", "--report", report);
  expect(modeOf(report)).toBe("700");
});
