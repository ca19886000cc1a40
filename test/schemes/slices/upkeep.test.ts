import fs from "node:fs";
import { expect, test } from "vitest";
import { upkeepStamp } from "../../../src/schemes/slices/upkeep";
import { MpsDaemon } from "../../../src/vendors/nvidia/mps";
import { cudaHost, FIRST, mountedAt, slice } from "../../support/containers";
import { uuids } from "../../support/rig";

test("a killed daemon is noticed by files, and the processes that may have missed it are a fault until they end", async () => {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation: "mps" }) });
  const [a, b] = await host.ok("create", "p", "--count", "2");
  const [web] = [await host.run("web", a), await host.run("other", b)];
  const before = upkeepStamp(host.machine.tree);
  host.guests.kill(host.mpsDaemons()[0]);
  expect(upkeepStamp(host.machine.tree)).not.toBe(before);
  expect(await host.findings()).toEqual([expect.stringContaining("MPS is not running for 1 slice")]);
  await host.ok("apply");
  expect(await host.findings()).toEqual([expect.stringMatching(`^"web" used the GPU .*: ${web.state.pid}.$`)]);
  await host.stopContainer(web);
  await host.run("web", a);
  expect(await host.findings()).toEqual([]);
});

test("a server of MPS 3 that has ended is made again, and a container on its old folder is a fault", async () => {
  const host = await cudaHost("T4", { p: slice("2GiB", { compute: 25 }) });
  const [a, b] = await host.ok("create", "p", "--count", "2");
  const web = await host.run("web", a);
  // As a mount does, this keeps the folder's inode from being used again.
  const mounted = fs.openSync(mountedAt(web, "/tmp/nvidia-mps")!, "r");
  host.guests.kill(host.mpsSettings()[0].serverPids.slices);
  expect(await host.findings()).toEqual([expect.stringContaining("MPS is not running for 2 slices")]);
  await host.ok("apply");
  fs.closeSync(mounted);
  expect(Object.values(host.mpsSettings()[0].servers.slices)).toEqual([25, 25]);
  await host.run("next", b);
  expect(await host.findings()).toEqual([expect.stringContaining('"web" cannot reach MPS')]);
});

test("the one daemon that release 0.2.0 gave a GPU is kept up until its last container has ended", async () => {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation: "mps", compute: 25 }) });
  const [uuid] = await host.ok("create", "p");
  const web = await host.run("web", uuid);
  const note = `/run/vgpuctl/notes/container@${uuid}`;
  await host.write(note, (await host.read(note)).replace(/,"pipes":\d+/, ""));
  host.guests.kill(host.mpsDaemons()[0]);
  await host.remove("/run/vgpuctl-slices");
  const shared = new MpsDaemon(host.gpu(), 2, "/run/vgpuctl/mps2/0", 0);
  await shared.start(await host.host());
  const [old] = host.mpsDaemons();

  await host.ok("apply");
  expect([host.mpsDaemons(), await host.findings()]).toEqual([[old, expect.any(Number)], []]);
  host.guests.kill(old);
  await host.ok("apply");
  expect(host.mpsSettings()).toMatchObject([1, 2].map(() => ({ memoryMiB: 2048, threads: 25 })));
  await host.stopContainer(web);
  expect([host.mpsDaemons().length, host.machine.tree.exists(shared.folder)]).toEqual([1, false]);
});

test("the folders that release 0.2.0 has made stay where they are, and go with their slices", async () => {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation: "hami" }), q: slice("2GiB", { compute: 25 }) });
  const uuid = crypto.randomUUID();
  const old = [`/run/vgpuctl/slices/${uuid}`, "/run/vgpuctl/mps3/0"];
  for (const folder of old) host.machine.tree.makeFolder(folder);
  const [[a], [b]] = [await host.ok("create", "p", "--uuid", uuid), await host.ok("create", "q")];
  const [hami, driver] = [await host.run("a", a), await host.run("b", b)];
  expect(mountedAt(hami, "/tmp/cudevshr.cache")).toContain(old[0]);
  expect(mountedAt(driver, "/tmp/nvidia-mps")).toContain(old[1]);
  for (const container of [hami, driver]) await host.stopContainer(container);
  await host.ok("destroy", a, b);
  expect(old.filter((folder) => host.machine.tree.exists(folder))).toEqual([]);
});

test("other users can read a profile's env only if they can read the profile, and can reach no slice's files", async () => {
  const host = await cudaHost("T4");
  fs.mkdirSync(host.path("/run/vgpuctl"), { recursive: true });
  fs.chmodSync(host.path("/run/vgpuctl"), 0o755);
  for (const name of ["open", "secret"]) {
    const profile = slice("2GiB", { name, isolation: "hami", count: 1, env: { TOKEN: `${name}-token` } });
    await host.write(`/etc/vgpuctl/profiles/${name}.yaml`, JSON.stringify(profile));
  }
  fs.chmodSync(host.path("/etc/vgpuctl/profiles/secret.yaml"), 0o600);
  await host.ok("apply");
  const modeOf = (file: string) => fs.statSync(host.path(file)).mode & 0o777;
  const specs = () =>
    host.machine.tree.list("/var/run/cdi").map((name) => {
      const file = `/var/run/cdi/${name}`;
      return [modeOf(file), host.machine.tree.text(file)!.match(/\w+-token/g)];
    });
  expect(specs()).toEqual([
    [0o644, ["open-token"]],
    [0o600, ["secret-token"]],
  ]);
  const [{ uuid }] = await host.list();
  expect(["/run/vgpuctl", `/run/vgpuctl-slices/${uuid}`].map(modeOf)).toEqual([0o700, 0o700]);

  fs.chmodSync(host.path("/etc/vgpuctl"), 0o700);
  await host.ok("apply");
  expect(specs()).toEqual([[0o600, expect.arrayContaining(["open-token", "secret-token"])]]);
  for (const name of ["open", "secret"]) await host.remove(`/etc/vgpuctl/profiles/${name}.yaml`);
  await host.apply({}, "--prune");
  expect(specs()).toEqual([]);
});

test("slices that are destroyed after a loss of /run/vgpuctl leave no folder and no daemon", async () => {
  const host = await cudaHost("T4", {
    hami: slice("2GiB", { isolation: "hami" }),
    mps: slice("2GiB", { isolation: "mps" }),
    driver: slice("2GiB", { compute: 25 }),
  });
  for (const profile of ["hami", "mps", "driver"]) await host.ok("create", profile);
  const made = uuids(await host.list());
  await host.remove("/run/vgpuctl");
  await host.ok("destroy", ...made);
  const { tree } = host.machine;
  expect([host.mpsDaemons(), tree.list("/run/vgpuctl-slices"), tree.list("/dev/shm")]).toEqual([[], [], []]);
});

test("a slice that ends because its GPU has left the driver leaves no daemon", async () => {
  const host = await cudaHost("T4", {
    mps: slice("2GiB", { isolation: "mps" }),
    driver: slice("2GiB", { compute: 25 }),
  });
  for (const profile of ["mps", "driver"]) await host.ok("create", profile);
  fs.unlinkSync(host.path(`/sys/bus/pci/devices/${FIRST}/driver`));
  await host.vgpuctl("apply");
  const { tree } = host.machine;
  expect([host.mpsDaemons(), tree.list("/run/vgpuctl-slices"), tree.list("/dev/shm")]).toEqual([[], [], []]);
});
