import { expect, test } from "vitest";
import { killedEverywhere } from "../support/crash";
import { PROFILES, tally, uuids } from "../support/rig";
import { demoHost, scratch } from "../support/sim";

const B = "0000:3c:00.0";

test.each([
  ["T4x2", "T4-2Q"],
  ["L40Sx2", "L40S-4Q"],
])(
  "on %s, a restore after a lost database is killed at each step, and the next one ends the job",
  async (gpus, type) => {
    const boundaries = await killedEverywhere(async (killed) => {
      const host = await demoHost(gpus);
      await host.config({ gpus: [{ match: "NVIDIA", vfs: "all" }] });
      await host.apply({ desk: { type, count: 2 } });
      const [gone] = await host.list();
      const [labelled] = await host.ok("create", "desk", "--owner", "farm");
      await host.ok("drain", B);
      const file = `${scratch()}/backup`;
      await host.ok("backup", file);
      const [history, profiles] = [await host.json("history"), await host.read(`${PROFILES}/test.yaml`)];

      // Since the backup, the pool has got another device, and the profile another file.
      await host.ok("destroy", gone.uuid);
      await host.ok("apply");
      await host.profiles({});
      await host.write(`${PROFILES}/desk.yaml`, `name: desk\ntype: ${type}\ncount: 5\n`);
      const places = async () => (await host.list()).map(({ parent, state }) => `${parent} ${state}`).sort();
      const [before, inKernel] = [await places(), await host.mdevs()];
      await host.remove("/var/lib/vgpuctl");

      await killed(host, ["restore", file]);
      await host.ok("restore", file);
      await host.ok("apply");
      expect([await places(), await host.mdevs()]).toEqual([before, inKernel]);
      expect(tally(await host.list(), "lifetime")).toEqual({ pool: 2, manual: 1 });
      expect(uuids(await host.list("--owner", "farm"))).toEqual([labelled]);
      expect(await host.json("gpus")).toMatchObject([{ status: "ready" }, { status: "drained" }]);
      const events = await host.json("history");
      expect(events.slice(0, history.length)).toEqual(history);
      expect(events.slice(history.length).filter(({ event }) => event === "created")).toEqual([]);

      const { tree } = host.machine;
      // A kill may leave a hidden draft, which is no profile.
      expect(tree.list(PROFILES).filter((name) => !name.startsWith("."))).toEqual(["test.yaml"]);
      expect(await host.read(`${PROFILES}/test.yaml`)).toBe(profiles);
      const setAside = tree.list("/var/lib/vgpuctl").map((name) => `/var/lib/vgpuctl/${name}/profiles/desk.yaml`);
      expect(setAside.filter((each) => each.includes("before-restore")).map((each) => tree.text(each))).toContainEqual(
        expect.stringContaining("count: 5"),
      );
    });
    expect(boundaries).toBeGreaterThan(10);
  },
);
