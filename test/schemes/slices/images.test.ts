import fs from "node:fs";
import { expect, test } from "vitest";
import { cudaHost, HAMI_LIBRARY, mountedAt, slice } from "../../support/containers";

/** Each file's text, or after an arrow its link's target. */
type Image = Record<string, string>;

async function onSlice(isolation = "hami") {
  const host = await cudaHost("T4", { p: slice("2GiB", { isolation }) });
  const [uuid] = await host.ok("create", "p");
  async function containerOf(image: Image) {
    const container = host.container("web", uuid);
    const [file, root] = [`${container.state.bundle}/config.json`, `/images/${container.state.id}`];
    await host.write(file, JSON.stringify({ ...JSON.parse(await host.read(file)), root: { path: root } }));
    for (const [name, text] of Object.entries(image))
      if (text.startsWith("->")) host.machine.tree.literalLink(root + name, text.slice(2));
      else await host.write(root + name, text);
    return container;
  }
  return { host, containerOf };
}

const ALPINE = { "/lib/ld-musl-x86_64.so.1": "" };

test("hami refuses an image that has only musl, and other isolations do not", async () => {
  const { host, containerOf } = await onSlice();
  for (const image of [ALPINE, { ...ALPINE, "/lib/libgcompat.so.0": "", "/lib/libc.so.6": "->libgcompat.so.0" }])
    expect(await host.refusalOf(await containerOf(image))).toContain("its image has musl");
  const debian = { "/usr/lib/ld-musl-x86_64.so.1": "", "/usr/lib/x86_64-linux-gnu/libc.so.6": "", "/lib": "->usr/lib" };
  await host.admit(await containerOf(debian));

  const other = await onSlice("driver");
  await other.host.admit(await other.containerOf(ALPINE));
});

test("a container preloads its image's libraries after ours, and neither the last one's nor a file of the host", async () => {
  const { host, containerOf } = await onSlice();
  await host.write("/secret", "secret");
  const images: [Image, string][] = [
    [{ "/etc/ld.so.preload": "/lib/jemalloc.so\n" }, "/lib/jemalloc.so\n"],
    [{}, ""],
    [{ "/opt/list": "/lib/linked.so\n", "/etc/ld.so.preload": "->/opt/list" }, "/lib/linked.so\n"],
    [{ "/etc/ld.so.preload": `->${host.path("/secret")}` }, ""],
    [{ "/etc/ld.so.preload": "->../../../secret" }, ""],
  ];
  for (const [image, own] of images) {
    const container = await containerOf(image);
    // The runtime has mounted it by the time of the hook.
    const mounted = fs.openSync(mountedAt(container, "/etc/ld.so.preload")!, "r");
    await host.admit(container);
    expect(fs.readFileSync(mounted, "utf8")).toBe(`${HAMI_LIBRARY}\n${own}`);
    fs.closeSync(mounted);
    await host.stopContainer(container);
  }
});
