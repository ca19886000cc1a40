import { expect, test } from "vitest";
import { attached, installed } from "../../support/libvirt";
import type { SimRig } from "../../support/sim";

// Stopped VMs that name a VF, beside a profile whose reserve keeps the second card whole.

const [A, B] = ["0000:3b:00.0", "0000:3c:00.0"];

const desk = { type: "L40S-12Q", placement: { policy: "spread" } };
const cad = { type: "L40S-48Q", reserve: 1, placement: { gpus: B } };
const deskGpus = async (host: SimRig) => (await host.list("--profile", "desk")).map(({ gpu }) => gpu).sort();

/** Four VMs that name addresses, two on each card. The second card is then reserved whole. */
async function reservedUnderStoppedVms(more: Record<string, object> = {}) {
  const host = await installed("L40Sx2", { desk });
  await host.ok("apply");
  for (const vm of ["a", "b", "c", "d"]) await attached(host, vm);
  expect(await deskGpus(host)).toEqual([A, A, B, B]);
  await host.profiles({ desk, cad, ...more });
  return host;
}

test("a refused VM leaves a reserved card, though another stopped VM still names that card", async () => {
  const host = await reservedUnderStoppedVms();
  expect((await host.start("b")).stderr).toContain(`so it moves to ${A}`);
});

test("apply moves stopped VMs off a card that has since been reserved, so they start at the first try", async () => {
  const host = await reservedUnderStoppedVms();
  await host.ok("apply");
  expect((await host.json("apply")).changes).toEqual([]);
  for (const vm of ["a", "b", "c", "d"]) expect(await host.start(vm)).toMatchObject({ status: 0 });
});

test("apply leaves VMs that take turns on a card alone while the only other room is reserved", async () => {
  const host = await installed("L40Sx2", { desk: { type: "L40S-24Q" }, cad });
  await host.ok("apply");
  for (const vm of ["a", "b", "c"]) await attached(host, vm);
  expect((await host.json("apply")).changes).toEqual([]);
  expect(await deskGpus(host)).toEqual([A, A, A]);
});

test("create keeps off a reserved card that stopped VMs name", async () => {
  const host = await reservedUnderStoppedVms();
  await host.ok("create", "desk");
  await host.ok("create", "desk");
  expect((await host.list()).filter(({ state }) => state === "active")).toMatchObject([{ gpu: A }, { gpu: A }]);
  await host.ok("create", "cad");
});

test("a new pool keeps off a reserved card that stopped VMs name", async () => {
  const host = await reservedUnderStoppedVms({ pool: { ...desk, count: 2 } });
  await host.ok("apply");
  expect(await host.list("--profile", "pool")).toMatchObject([{ gpu: A }, { gpu: A }]);
});
