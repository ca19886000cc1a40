import { expect, test } from "vitest";
import { upgradeSchema, openDatabase } from "../../src/state/database";
import { MIGRATIONS } from "../../src/state/migrations";
import { demoHost } from "../support/sim";

test("a migration keeps the records, and one that fails changes nothing", async () => {
  const host = await demoHost("T4");
  await host.ok("create", "--type", "T4-2Q");
  const db = openDatabase(host.machine.tree, "write");
  const next = "ALTER TABLE devices ADD COLUMN note TEXT";
  expect(() => upgradeSchema(db, [...MIGRATIONS, next, "NONSENSE"])).toThrow();
  upgradeSchema(db, [...MIGRATIONS, next]);
  expect(db.prepare("SELECT type, note FROM devices").all()).toEqual([{ type: "nvidia-231", note: null }]);
  expect(db.pragma("user_version", { simple: true })).toBe(MIGRATIONS.length + 1);
});
