import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { MAX_TRACE_ROWS } from "../src/model/trace";
import { makeTrace, SIZES } from "./bench/make-trace.mjs";
import { demoHost, type SimRig } from "./support/sim";

const [A, B] = ["0000:3b:00.0", "0000:3c:00.0"];
const PROFILES = { half: { type: "T4-8Q" }, whole: { type: "T4-16Q" } };
const HEADER = "vm,profile,start,end\n";
// When d comes, a and c each have half of a card.
const TRACE = `${HEADER}a,half,0,9000\nb,half,1.5,1200\nc,half,2,9000\nd,whole,1200,1300.25\n`;

async function play(host: SimRig, trace: string | Buffer, ...flags: string[]) {
  await host.write("/trace.csv", trace);
  return host.vgpuctl("replay", host.path("/trace.csv"), ...flags);
}

async function packed(host: SimRig, trace: string | Buffer, ...flags: string[]) {
  const { stdout, stderr, status } = await play(host, trace, "--policy", "pack", "--json", ...flags);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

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

test.each<[string, string | Buffer]>([
  ["a BOM, CRLF and empty rows", `\ufeff${TRACE.replaceAll("\n", "\r\n,,,\r\n\r\n")}`],
  ["semicolons and decimal commas", `sep=;\n${TRACE.replaceAll(",", ";").replaceAll(".", ",")}`],
  ["tabs in UTF-16", Buffer.from(`\ufeff${TRACE.replaceAll(",", "\t")}`, "utf16le")],
  [
    "a title, capitals and spaces",
    `Load, March\n\n${TRACE.replace(HEADER, HEADER.toUpperCase()).replaceAll(",half", ", Half ")}`,
  ],
  ["quotes and grouped thousands", TRACE.replace(/[^,\n]+/g, '"$&"').replaceAll("9000", "9,000")],
  ["other columns, in another order", TRACE.replace(/^(\w+),(.*)$/gm, "note,$2,$1")],
])("a trace with %s gives the same result", async (_, variant) => {
  const host = await demoHost("T4x2", PROFILES);
  expect(await packed(host, variant)).toEqual(await packed(host, TRACE));
});

test.each([
  ["2026-03-17T09:05:00Z", "2026-03-17T16:05:00+02:00"],
  ["2026-03-17 9:05", "2026-03-17 14:05:00"],
  ["17.03.2026 09:05", "17.03.2026 14:05"],
  ["3/17/26 9:05 AM", "3/17/2026 2:05:00 PM"],
])("from %s to %s is five hours", async (start, end) => {
  const { events } = await packed(await demoHost("T4", PROFILES), `${HEADER}a,half,${start},${end}`);
  expect(events[1].time - events[0].time).toBe(5 * 3600);
  expect(Math.abs(events[0].time - Date.UTC(2026, 2, 17, 9) / 1000)).toBeLessThan(15 * 3600);
});

test.each([
  [`${TRACE}\ne,hafl,1,2`, /trace.csv:7: there is no profile "hafl". Did you mean "half"/],
  [`${TRACE}e,half,2,1`, /trace.csv:6: the end, "1", is before the start, "2"/],
  [`${TRACE}e,half,2`, /trace.csv:6: the column "end" has no value/],
  [`${TRACE}e,half,1,5,2,5`, /trace.csv:6: it has 6 cells/],
  [`${TRACE}"e,half,1,2\nf,half,1,2`, /trace.csv:6: .* quote left open/],
  [`${TRACE}e,half,0x10,20`, /trace.csv:6: the start "0x10" is neither/],
  [`${TRACE}e,half,1,1e999`, /trace.csv:6: .* too large/],
  [`${TRACE}e,half,1,2026-03-17`, /trace.csv:6: .* mixes seconds and dates/],
  [`${HEADER}e,half,2026-02-30,2026-03-17`, /trace.csv:2: the start "2026-02-30" is neither/],
  [`${HEADER}e,half,03/04/2026,05/04/2026`, /trace.csv:2: .* the day or the month first/],
  [`${HEADER}e,half,1,"1,234"`, /trace.csv:2: .* decimals or thousands/],
  ["vm,profile,start\na,half,1", /trace.csv:1: the header has no column "end"/],
  ["vm,profile,start,end,end\n", /trace.csv:1: .* "end" twice/],
  ["a,half,1,2", /trace.csv:1: there is no header/],
  ["", /trace.csv:1: there is no header/],
])("malformed trace %#: %j", async (trace, message) => {
  expect(await play(await demoHost("T4", PROFILES), trace)).toEqual({
    status: 2,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
});

test("a trace past the limits is refused", async () => {
  const host = await demoHost("T4", PROFILES);
  expect((await host.vgpuctl("replay", "/dev/zero")).stderr).toContain("larger than 32 MiB");
  expect((await play(host, HEADER + "a,half,1,2\n".repeat(MAX_TRACE_ROWS + 1))).stderr).toContain(
    "more than 200000 rows",
  );
});

test("history exports a trace that replays, in which a name is never a formula", async () => {
  const host = await demoHost("T4x2", PROFILES);
  const names = ["=cmd()", '<script>,"x"'];
  for (const name of names) {
    const [uuid] = await host.ok("create", "half");
    const stop = await host.qemu(name.replaceAll(",", ",,"), uuid);
    await host.ok("history");
    if (name === names[0]) await stop();
  }
  await host.qemu("no-profile", (await host.ok("create", "--type", "T4-2Q"))[0]);
  const { stdout, stderr } = await host.vgpuctl("history", "--trace");
  expect(stdout).toMatch(/^vm,profile,start,end\n'=cmd\(\),half,\S+Z,\S+Z\n"<script>,""x""",half,\S+Z\n$/);
  expect(stderr).toContain("Left out: 1 run");
  const { events } = await packed(host, stdout);
  expect(events.filter(({ action }) => action === "place").map(({ vm }) => vm)).toEqual(names);
});
