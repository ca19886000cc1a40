import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { makeTrace, SIZES } from "../bench/make-trace.mjs";
import { cudaHost, slice } from "../support/containers";
import { packed, play } from "../support/replay";
import { demoHost } from "../support/sim";

const [A, B] = ["0000:3b:00.0", "0000:3c:00.0"];
const PROFILES = { half: { type: "T4-8Q" }, whole: { type: "T4-16Q" } };
const HEADER = "vm,profile,start,end\n";
// When d comes, a and c each have half of a card.
const TRACE = `${HEADER}a,half,0,9000\nb,half,1.5,1200\nc,half,2,9000\nd,whole,1200,1300.25\n`;

const lines = ({ events }) => events.map(({ time, vm, action, gpu }) => `${time} ${vm} ${action} ${gpu}`);

test("a move comes before the placement that it makes room for, and nothing is changed", async () => {
  const host = await demoHost("T4x2", PROFILES);
  const refused = await packed(host, TRACE);
  expect(refused).toMatchObject({ requestedMiB: 40960, refusedMiB: 16384, moves: 0 });
  expect(lines(refused).slice(3, 6)).toEqual([`1200 b stop ${A}`, "1200 d refuse null", `9000 a stop ${A}`]);
  const stamp = () => execFileSync("find", [host.root, "-mindepth", "2", "-printf", "%p %T@\n"]).toString();
  const before = stamp();
  const moved = await packed(host, TRACE, "--moves", "1");
  expect(moved).toMatchObject({ refusedMiB: 0, moves: 1 });
  expect(lines(moved).slice(4, 8)).toEqual([
    `1200 a move ${B}`,
    `1200 d place ${A}`,
    `1300.25 d stop ${A}`,
    `9000 a stop ${B}`,
  ]);
  expect(stamp()).toBe(before);
});

test("the policies stand side by side", async () => {
  expect((await play(await demoHost("T4x2", PROFILES), TRACE)).stdout.split("\n")).toEqual([
    "POLICY     VMS REFUSED     MEMORY REFUSED            MOVES  MOST GPUS IN USE",
    "pack       1 of 4 (25.0%)  16 GiB of 40 GiB (40.0%)  0      2 of 2",
    "spread     0 of 4 (0.0%)   0 MiB of 40 GiB (0.0%)    0      2 of 2",
    "exclusive  1 of 4 (25.0%)  8 GiB of 40 GiB (20.0%)   0      2 of 2",
    "",
  ]);
});

test("limits and drained GPUs count, and a VM may stop as it starts", async () => {
  const host = await demoHost("T4x2", { half: { type: "T4-8Q", limit: 1 } });
  await host.ok("drain", A);
  const result = await packed(host, `${HEADER}a,half,0,0\nb,half,0,5\nc,half,1,5\n`, "--moves", "3");
  expect(lines(result)).toEqual([
    `0 a place ${B}`,
    `0 a stop ${B}`,
    `0 b place ${B}`,
    "1 c refuse null",
    `5 b stop ${B}`,
  ]);
});

test("MIG instances keep their slots, so half a card can be free and yet not take a half", async () => {
  const host = await demoHost("A100-MIG", { small: { type: "A100-1-5C" }, half: { type: "A100-3-20C" } });
  await host.ok("apply");
  const smalls = [9, 1, 1, 1, 1, 1, 9].map((end, i) => `s${i},small,0,${end}\n`).join("");
  expect(lines(await packed(host, `${HEADER}${smalls}h,half,2,3`))).toContain("2 h refuse null");
});

test("on a long trace no card is ever overfull or mixed, and moves halve what is refused", async () => {
  const host = await demoHost("P40x32", Object.fromEntries(SIZES.map((gib) => [`${gib}gb`, { type: `P40-${gib}Q` }])));
  const trace = makeTrace(1);
  const sizeOf = new Map<string, number>(
    trace.split("\n").map((row) => [row.split(",")[0], parseInt(row.split(",")[1])]),
  );
  const result = await packed(host, trace, "--moves", "3");
  const where = new Map<string, string>();
  let movesInARow = 0;
  for (const { vm, action, gpu } of result.events) {
    if (movesInARow > 0) expect(action).toMatch(movesInARow === 3 ? /place/ : /move|place/);
    movesInARow = action === "move" ? movesInARow + 1 : 0;
    if (action === "stop") expect(where.get(vm)).toBe(gpu);
    where.delete(vm);
    if (action !== "place" && action !== "move") continue;
    where.set(vm, gpu);
    const sizes = [...where].flatMap(([other, at]) => (at === gpu ? sizeOf.get(other)! : []));
    expect(new Set(sizes).size === 1 && sizes.length * sizes[0] <= 24).toBe(true);
  }
  expect(result.refusedMiB).toBeLessThan((await packed(host, trace)).refusedMiB / 2);
});

test("moves come with a warning only where rebalance could not make them, which is for containers", async () => {
  const onVfs = await demoHost("L40Sx2", { half: { type: "L40S-24Q" }, whole: { type: "L40S-48Q" } });
  expect(await play(onVfs, TRACE, "--moves", "1")).toMatchObject({ status: 0, stderr: "" });
  const sliced = await cudaHost("T4x2", { half: slice("7GiB"), whole: slice("14GiB") });
  expect(await play(sliced, TRACE, "--moves", "1")).toMatchObject({
    status: 0,
    stderr: expect.stringContaining(`cannot move a running container: ${A}, ${B}.`),
  });
});

test("a GPU that only a move brings into use counts among the most in use", async () => {
  const host = await demoHost("T4x2", {
    first: { type: "T4-8Q", placement: { gpus: [A] } },
    anywhere: { type: "T4-8Q" },
  });
  const played = await packed(host, `${HEADER}a,first,0,9\nb,anywhere,1,9\nc,first,2,9\n`, "--moves", "1");
  expect(lines(played).slice(2, 4)).toEqual([`2 b move ${B}`, `2 c place ${A}`]);
  expect(played.peakGpus).toBe(2);
});
