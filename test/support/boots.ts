import { cudaHost, slice } from "./containers";
import { demoHost } from "./sim";

// A release's entries in /run mean something only beside the kernel that they describe. These build that kernel again.
// What test/releases holds rests on them, so add a host rather than change one.

export const uuidOf = (digit: number) => "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replaceAll("x", String(digit));

/** Whole GPUs away from their driver, one of them in an NVLink partition, and a vGPU on a GPU instance. */
export async function wholeGpusHost() {
  const host = await demoHost("A10,A100-MIG,HGX");
  const whole = ["A10", "H100"].map((match) => ({ match, passthrough: true }));
  await host.config({ gpus: [...whole, { match: "A100", mig: true }] });
  await host.ok("apply");
  await host.ok("create", "--type", "passthrough", "--gpu", "3b:00.0", "--uuid", uuidOf(1));
  await host.ok("create", "--type", "passthrough", "--gpu", "0f:00.0", "--uuid", uuidOf(2));
  await host.ok("create", "--type", "A100-3-20C", "--uuid", uuidOf(3));
  return host;
}

/** A slice under HAMi-core with a running container, and a free one under MIG. */
export async function slicesHost() {
  const profiles = { soft: slice("4GiB", { isolation: "hami" }), hard: slice("10GiB", { isolation: "mig" }) };
  const host = await cudaHost("T4,H100", profiles);
  await host.config({
    gpus: [
      { match: "T4", containers: true },
      { match: "H100", containers: true, mig: true },
    ],
  });
  await host.ok("apply");
  await host.ok("create", "soft", "--uuid", uuidOf(1));
  await host.ok("create", "hard", "--uuid", uuidOf(2));
  return { host, container: await host.run("jupyter", uuidOf(1)) };
}

/** Two VMs that a move has taken down: one is saved, and one is shut off. */
export async function midMoveHost() {
  const host = await demoHost("T4");
  for (const [vm, digit] of [
    ["saved", 1],
    ["off", 2],
  ] as const) {
    await host.ok("create", "--type", "T4-4Q", "--uuid", uuidOf(digit));
    await host.define(vm, uuidOf(digit));
    const xml = host.guests.definition(vm).replace(/(?<=<uuid>)[^<]+/, uuidOf(digit + 4));
    await host.write(`/etc/libvirt/qemu/${vm}.xml`, xml);
  }
  await host.start("saved");
  await host.virsh("managedsave", "saved");
  return host;
}
