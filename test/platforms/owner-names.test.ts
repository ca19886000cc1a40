import { expect, test } from "vitest";
import { cudaHost, FIRST, slice } from "../support/containers";
import { attached, installed } from "../support/libvirt";
import { demoHost } from "../support/sim";

test("destroy and drain call a plain process a process, on a slice and on a vGPU", async () => {
  for (const host of [await cudaHost("T4", { p: slice("2GiB") }), await demoHost("T4", { p: { type: "T4-2Q" } })]) {
    const { child, output, done } = host.spawn(["run", "p", "--", "sh", "-c", "echo up; exec sleep 100"]);
    await expect.poll(() => output.stdout, { timeout: 30_000 }).toBe("up\n");
    const [{ uuid }] = await host.list();
    const { stderr } = await host.vgpuctl("destroy", uuid);
    const drains = [await host.json("drain", FIRST, "--dry-run"), await host.json("drain", "--all", "--dry-run")];
    child.kill("SIGTERM");
    await done;
    expect(stderr).toContain("Stop that process first");
    expect(drains.map(({ remaining }) => remaining[0].why)).toEqual(Array(2).fill("its process is running"));
  }
});

test("a VM goes by the same names in every command", async () => {
  const host = await installed();
  const [uuid] = await attached(host, "web");
  await host.start("web");
  const id = /<uuid>([^<]*)/.exec(host.guests.definition("web"))![1];
  for (const typed of ["WEB", id.toUpperCase()]) {
    expect(await host.list("--owner", typed)).toMatchObject([{ uuid }]);
    expect(await host.json("show", typed)).toMatchObject([{ uuid }]);
    const { stdout } = await host.vgpuctl("drain", FIRST, "--restart-vms", "--keep", typed, "--dry-run", "--json");
    expect(JSON.parse(stdout)).toMatchObject({ moves: [], remaining: [{ uuid }] });
  }
});
