import fs from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { Files } from "../../src/host/files";
import { pathOnHost, selfCommandOnHost, statOnHost } from "../../src/host/pod";
import { scratch } from "../support/sim";

afterEach(() => vi.unstubAllEnvs());

test("in a pod, a host's file is reached through the host's root, and so is each link on the way", () => {
  vi.stubEnv("VGPUCTL_HOST_PID", String(process.pid));
  const files = new Files(fs.realpathSync(scratch()));
  files.save("/usr/lib/nvidia/current/nvidia-smi", "");
  // As Debian installs it.
  const links = {
    "/bin": "usr/lib/../bin",
    "/usr/bin/nvidia-smi": files.path("/usr/lib/alternative"),
    "/usr/lib/alternative": "nvidia/current/nvidia-smi",
    "/usr/bin/dangling": "/no/such/file",
    "/usr/bin/loop": "loop",
  };
  files.makeFolder("/usr/bin");
  for (const [link, target] of Object.entries(links)) fs.symlinkSync(target, files.path(link));
  const real = files.path("/usr/lib/nvidia/current/nvidia-smi");
  expect(pathOnHost(files, "/bin/nvidia-smi")).toBe(`/proc/${process.pid}/root${real}`);
  expect(statOnHost(files, "/bin/nvidia-smi")?.ino).toBe(fs.statSync(real).ino);
  for (const file of ["/bin/dangling", "/bin/nvidia-smi/below"]) expect(statOnHost(files, file)).toBeNull();
  expect(() => statOnHost(files, "/bin/loop")).toThrow("ELOOP");
});

test("outside a pod, hooks run the program where it is, and nothing is copied", () => {
  const files = new Files(scratch());
  expect(selfCommandOnHost(files)[0]).toBe(process.execPath);
  expect(files.list("/")).toEqual([]);
});
