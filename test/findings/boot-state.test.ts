import { expect, test } from "vitest";
import { wholeGpusHost } from "../support/boots";
import { cudaHost, slice } from "../support/containers";
import { daemonOf } from "../support/web";

async function withContainer() {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation: "hami" }) });
  await host.run("web", ...(await host.ok("create", "p")));
  return host;
}

test.each([
  ["slices", withContainer],
  ["whole GPUs", wholeGpusHost],
])("on a host with %s, any damaged entry is at most one finding among the others", async (_, build) => {
  const host = await build();
  const reported: string[] = [];
  for (const name of host.machine.tree.list("/run/vgpuctl/notes")) {
    const file = `/run/vgpuctl/notes/${name}`;
    const entry = await host.read(file);
    await host.write(file, "{");
    const stopsList = (await host.vgpuctl("list")).status !== 0;
    const { findings } = await host.json("status");
    const { status, stdout } = await host.vgpuctl("doctor");
    expect(stdout, name).toMatch(/^ok +iommu/);
    if (stopsList) {
      expect(findings[0]).toMatchObject({ subject: host.path(file), fix: "Delete it, or reboot." });
      expect([status, stdout]).toEqual([1, expect.stringContaining(`${name} is damaged`)]);
      reported.push(name);
    }
    expect(await host.read(file)).toBe("{");
    await host.write(file, entry);
  }
  expect(reported).not.toEqual([]);
});

test("a daemon that starts beside a damaged entry shows what status does, until that is repaired", async () => {
  const host = await withContainer();
  const name = host.machine.tree.list("/run/vgpuctl/notes").find((each) => each.startsWith("sliced-gpu@"));
  const file = `/run/vgpuctl/notes/${name}`;
  const entry = await host.read(file);
  await host.write(file, "{");
  const { url } = await daemonOf(host);
  const get = async (route: string) => {
    const reply = await fetch(url + route);
    expect(reply.status, route).toBe(200);
    return reply.text();
  };
  expect(JSON.parse(await get("api/status"))).toEqual(await host.json("status"));
  expect(await get("")).toContain(`${name} is damaged`);
  expect(await get("metrics")).toContain("vgpuctl_");
  await host.write(file, entry);
  expect(await get("api/status")).not.toContain("so this report may be wrong");
});
