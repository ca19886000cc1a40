import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { ACTIVE_PARTITIONS } from "../../src/simulator/fmpm";
import { midMoveHost, slicesHost, uuidOf, wholeGpusHost } from "../support/boots";
import { SECOND } from "../support/containers";
import { stateOf } from "../support/migration";
import { driverOf } from "../support/scheme-stories";
import type { SimRig } from "../support/sim";

// An upgrade without a reboot. Each folder holds a release's notes and records, and the parts of /proc that they name.
const BOOTS = fs.readdirSync("test/releases").map((release) => `test/releases/${release}/boots`);

const NOTES = "/run/vgpuctl/notes";

/**
 * Replaces what vgpuctl has stored on a host with what a release stored on its twin, and checks that it reads alike.
 * `adapt` puts into the notes what no two hosts have in common, such as an inode.
 */
async function upgradeFrom(stored: string, host: SimRig, adapt = (note: string) => note) {
  for (const folder of [NOTES, "/var/lib/vgpuctl"]) await host.remove(folder);
  fs.cpSync(`${stored}/root`, host.root, { recursive: true });
  for (const file of host.machine.tree.list(NOTES).map((name) => `${NOTES}/${name}`))
    await host.write(file, adapt(await host.read(file)));
  expect(await host.list()).toMatchObject(JSON.parse(fs.readFileSync(`${stored}/list.json`, "utf8")));
}

describe.each(BOOTS.filter((folder) => fs.existsSync(folder)))("after an upgrade from %s", (boots) => {
  test("whole GPUs go back to their driver, and their partition and a GPU instance are freed", async () => {
    const host = await wholeGpusHost();
    const { ino, birthtimeMs } = fs.statSync(host.path(`/sys/bus/pci/devices/${SECOND}/virtfn0/vendor`));
    await upgradeFrom(`${boots}/whole-gpus`, host, (note) =>
      note.replace(/(?<="generation":")[^"]+/, `${ino} ${birthtimeMs}`),
    );
    expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toHaveLength(1);
    await host.ok("destroy", uuidOf(1), uuidOf(2), uuidOf(3));
    for (const gpu of ["0000:3b:00.0", "0000:0f:00.0"]) expect(await driverOf(host, gpu)).toBe("nvidia");
    expect(host.machine.tree.list(ACTIVE_PARTITIONS)).toEqual([]);
    expect(host.machine.cardOf(SECOND).state.instances).toEqual([]);
  });

  test("a running container keeps its slice, and a free slice takes the next container", async () => {
    const { host, container } = await slicesHost();
    const [{ uuid }] = host.gpu(SECOND).state.instances;
    await upgradeFrom(`${boots}/slices`, host, (note) => note.replace(/MIG-[0-9a-f-]{36}/, uuid));
    expect(await host.ok("apply")).toEqual(["No changes."]);
    expect((await host.vgpuctl("destroy", "--force", uuidOf(1))).status).toBe(4);
    await host.stopContainer(await host.run("next", uuidOf(2)));
    await host.stopContainer(container);
    await host.ok("destroy", uuidOf(1), uuidOf(2));
    expect([await host.list(), host.published()]).toEqual([[], []]);
  });

  test("the VMs that a killed command had saved or shut down run again", async () => {
    const host = await midMoveHost();
    await upgradeFrom(`${boots}/mid-move`, host);
    await host.ok("apply");
    expect([await stateOf(host, "saved"), await stateOf(host, "off")]).toEqual(["running", "running"]);
  });
});
