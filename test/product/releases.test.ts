import fs from "node:fs";
import { expect, test } from "vitest";
import { openDatabase } from "../../src/state/database";
import { MIGRATIONS } from "../../src/state/migrations";
import { releaseHost } from "../support/releases";
import { uuids } from "../support/rig";

// Each folder holds what one release stored on a simulated host, and what that release then showed. Never edit one.
const RELEASES = fs.readdirSync("test/releases").map((release) => `test/releases/${release}`);
const SNIPPETS = "/var/lib/vz/snippets";

const isLasting = ({ lifetime }) => lifetime !== "on-demand";
const shownBy = (stored: string) => JSON.parse(fs.readFileSync(`${stored}/shown.json`, "utf8"));

test.each(RELEASES)("what %s holds opens whole", async (stored) => {
  const shown = shownBy(stored);
  const host = await releaseHost(shown);
  fs.cpSync(`${stored}/root`, host.root, { recursive: true });
  // A hookscript is stored as it is on a real node, and must call the simulated node's hook.
  for (const file of host.machine.tree.list(SNIPPETS).map((name) => `${SNIPPETS}/${name}`))
    await host.write(file, (await host.read(file)).replaceAll("'/etc/", `'${host.root}/etc/`));
  host.machine.boot();
  expect(await host.json("validate")).toMatchObject({ valid: true });
  expect((await host.json("history", "--limit", "1000")).slice(0, shown.history.length)).toMatchObject(shown.history);

  if (shown.usage) expect(await host.json("usage", ...shown.usage.flags)).toEqual(shown.usage.rows);

  await host.ok("apply");
  expect(await host.list()).toMatchObject(shown.list);
  for (const device of shown.devices) expect(await host.json("show", device.uuid)).toMatchObject(device);
  expect((await host.json("gpus")).map(({ status }) => status)).toEqual(shown.statuses);
  expect(openDatabase(host.machine.tree, "read").pragma("user_version", { simple: true })).toBe(MIGRATIONS.length);

  // The VMs' definitions are enough by themselves.
  await host.ok("install");
  for (const loseRecords of [false, true]) {
    if (loseRecords) await host.remove("/var/lib/vgpuctl");
    for (const vm of shown.vms) {
      const { status, stderr } = await host.start(vm);
      expect(status, `${vm}, ${loseRecords ? "without" : "with"} its records: ${stderr}`).toBe(0);
      await host.stop(vm);
    }
  }
});

test.each(RELEASES.filter((stored) => fs.existsSync(`${stored}/backup.db`)))(
  "the backup in %s is restored on an empty host",
  async (stored) => {
    const shown = shownBy(stored);
    const host = await releaseHost(shown);
    await host.ok("restore", `${stored}/backup.db`);
    const profiles = "/etc/vgpuctl/profiles";
    for (const name of fs.readdirSync(`${stored}/root${profiles}`))
      expect(fs.readFileSync(host.path(`${profiles}/${name}`))).toEqual(
        fs.readFileSync(`${stored}/root${profiles}/${name}`),
      );
    expect(await host.json("history", "--limit", "1000")).toEqual(expect.arrayContaining(shown.history));
    if (shown.usage) expect(await host.json("usage", ...shown.usage.flags)).toEqual(shown.usage.rows);
    expect(uuids(await host.list())).toEqual(expect.arrayContaining(uuids(shown.list.filter(isLasting))));
  },
);
