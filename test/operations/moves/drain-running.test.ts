import { expect, onTestFinished, test } from "vitest";
import { lock } from "../../../src/host/lock";
import { cluster, running, uriOf } from "../../support/migration";
import { FIRST } from "../../support/nvidia";

const desk = { type: "T4-8Q" };

async function twoVms() {
  const { a, b } = await cluster({ a: ["T4", { desk }], b: ["T4", { desk }] });
  for (const host of [a, b]) await host.ok("install");
  for (const vm of ["one", "two"]) await running(a, vm, "desk");
  const id = /<uuid>([^<]*)/.exec(a.guests.definition("one"))![1];
  async function drain() {
    const { status, stdout, stderr } = await a.vgpuctl("drain", FIRST, "--to", uriOf(b), "--json");
    const to = Object.fromEntries(JSON.parse(stdout).migrations.map(({ vm, to }) => [vm, to]));
    expect(to).toEqual({ one: null, two: uriOf(b) });
    return { status, stderr };
  }
  return { a, id, drain };
}

test("drain --to goes on past a VM that another command is migrating", async () => {
  const { a, id, drain } = await twoVms();
  onTestFinished(await lock((await a.host()).files, `/run/vgpuctl/migrate-${id}.lock`));
  expect(await drain()).toEqual({ status: 4, stderr: expect.stringContaining("one is being migrated already") });
});

test("drain --to goes on past a VM that has gone meanwhile, and succeeds", async () => {
  const { a, id, drain } = await twoVms();
  a.alter = (real) => ({
    ...real,
    async run(program, args, options) {
      if (args.includes("domstate") && args.includes(id)) await a.stop("one").then(() => a.undefine("one"));
      return real.run(program, args, options);
    },
  });
  expect((await drain()).status).toBe(0);
});
