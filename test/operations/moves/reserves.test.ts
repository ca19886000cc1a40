import { expect, test } from "vitest";
import { attached, installed } from "../../support/libvirt";
import { demoHost, type SimRig } from "../../support/sim";

const [A, B, C] = ["0000:3b:00.0", "0000:3c:00.0", "0000:3d:00.0"];

const desk = { type: "T4-4Q" };
const cadOn = (gpus: string, reserve: number, type = "T4-4Q") => ({ type, reserve, placement: { gpus } });

async function desksOn(host: SimRig, ...gpus: string[]) {
  for (const gpu of gpus) await host.ok("create", "desk", "--gpu", gpu);
}
const deskGpus = async (host: SimRig) => (await host.list("--profile", "desk")).map(({ gpu }) => gpu).sort();
const findingsOn = async (host: SimRig, name: string) =>
  (await host.json("status")).findings.filter(({ subject }) => subject === name);

test("rebalance frees a card without filling the one that a reserve needs", async () => {
  const host = await demoHost("T4x2", { desk, cad: cadOn(A, 2) });
  await desksOn(host, A, A, B);
  await host.ok("rebalance");
  expect(await deskGpus(host)).toEqual([B, B, B]);
  await host.ok("create", "cad", "--count", "2");
});

test("rebalance moves nothing if a card can be freed only at a reserve's cost", async () => {
  const host = await demoHost("T4x2", { desk, cad: cadOn(A, 2), held: { ...desk, placement: { gpus: A } } });
  await host.ok("create", "held", "--count", "2");
  await desksOn(host, B);
  await host.ok("rebalance");
  expect(await deskGpus(host)).toEqual([B]);
});

test("rebalance --for makes room beside a reserve, or says that it cannot", async () => {
  const big = { type: "T4-16Q" };
  const host = await demoHost("T4x3", { desk, big, cad: { type: "T4-8Q", reserve: 1 } });
  await desksOn(host, A, B);
  expect((await host.vgpuctl("create", "big")).stderr).toMatch(
    /kept for 1 device of "cad".\nMoving .* See: vgpuctl rebalance --for big\n/,
  );
  expect(await host.vgpuctl("rebalance", "--for", "big", "--count", "2")).toMatchObject({ status: 3 });
  expect(await deskGpus(host)).toEqual([A, B]);

  await host.ok("rebalance", "--for", "big");
  await host.ok("create", "big");
  await host.ok("rebalance", "--for", "cad");
  await host.ok("create", "cad");
});

test("a refusal does not advise moves into reserved room", async () => {
  const host = await demoHost("T4x2", { desk, big: { type: "T4-16Q" }, cad: { ...desk, reserve: 3 } });
  await desksOn(host, A, B);
  const { status, stderr } = await host.vgpuctl("create", "big");
  expect([status, stderr.includes("rebalance")]).toEqual([3, false]);
});

const closings = {
  drained: (host: SimRig) => host.ok("drain", A),
  async failed(host: SimRig) {
    await host.write("/sys/module/simgpu/parameters/needs_reset", A);
    await host.ok("apply");
  },
};

test.each(Object.entries(closings))("a %s card's devices go around a reserve", async (_, close) => {
  const host = await demoHost("T4x3", { desk, cad: cadOn(B, 3) });
  await desksOn(host, A, A, B);
  await close(host);
  expect(await deskGpus(host)).toContain(C);
  expect(await findingsOn(host, "cad")).toEqual([]);
  await host.ok("create", "cad", "--count", "3");
});

test.each(Object.entries(closings))(
  "with no other room, a %s card's devices take the least of a reserve, and status says so",
  async (_, close) => {
    const host = await demoHost("T4x3", { desk, cad: cadOn(B, 4) });
    await desksOn(host, A, A, A, C, C, C);
    await close(host);
    expect(await deskGpus(host)).toEqual([B, B, C, C, C, C]);
    expect(await findingsOn(host, "cad")).toMatchObject([
      { severity: "fault", message: expect.stringContaining("there is none for 2 of them") },
    ]);
  },
);

test("a stopped VM that names an address is drained to a card where no reserve refuses its start", async () => {
  const host = await installed("L40Sx3", { desk: { type: "L40S-4Q" }, cad: cadOn(B, 1, "L40S-48Q") });
  await host.ok("apply");
  await attached(host, "vm");
  expect(await deskGpus(host)).toEqual([A]);
  await host.ok("drain", A);
  expect(await deskGpus(host)).toEqual([C]);
  expect(await host.start("vm")).toMatchObject({ status: 0 });
});

test("a VM whose card has since been reserved moves to another at its start", async () => {
  const profiles = { desk: { type: "L40S-4Q" } };
  const host = await installed("L40Sx2", profiles);
  await host.ok("apply");
  await attached(host, "vm");
  await host.profiles({ ...profiles, cad: cadOn(A, 1, "L40S-48Q") });
  expect((await host.start("vm")).stderr).toContain(`so it moves to ${B}`);
  await host.ok("apply");
  expect(await host.start("vm")).toMatchObject({ status: 0 });
});

test("a VM that names an address is given a card where no reserve refuses its start", async () => {
  const host = await installed("L40Sx2", { desk: { type: "L40S-4Q" }, cad: cadOn(A, 1, "L40S-48Q") });
  await host.ok("apply");
  await attached(host, "vm");
  expect(await deskGpus(host)).toEqual([B]);
  expect(await host.start("vm")).toMatchObject({ status: 0 });
});
