// How much of a load the built program admits, and how quickly it replays one. SEEDS=6,7,8 picks other traces.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { makeTrace, SIZES, VMS } from "./make-trace.mjs";

const BINARY = fileURLToPath(new URL("../../dist/vgpuctl.js", import.meta.url));
const SEEDS = (process.env.SEEDS ?? "1,2,3,4,5").split(",").map(Number);
const MIG_TYPES = { 5: "A100-1-5C", 10: "A100-2-10C", 20: "A100-3-20C", 40: "A100-7-40C" };

const total = (list, valueOf) => list.reduce((sum, item) => sum + valueOf(item), 0);

// For depth-first, a card is a function from what it holds and the GiB wanted to the new vGPU, or null.

/** Sizes cannot mix, and a request is rounded up to the next size. */
const oneSize = (gib, sizes) => (held, wanted) => {
  const size = sizes.find((offered) => offered >= wanted);
  const most = Math.min(32, Math.floor(gib / size));
  return size && held.length < most && held.every((other) => other.size === size) ? { size } : null;
};

// An A100's eight slots as bits. Each size takes its last free run, which keeps the larger runs whole.
const MIG_RUNS = { 5: [64, 32, 16, 8, 4, 2, 1], 10: [48, 12, 3], 20: [240, 15], 40: [255] };
function mig(held, size) {
  const slots = MIG_RUNS[size].find((run) => held.every((other) => !(other.slots & run)));
  return slots ? { size, slots } : null;
}

const HOSTS = [
  {
    name: "32 P40s",
    gpus: "P40x32",
    cards: Array(32).fill(oneSize(24, SIZES)),
    profiles: SIZES.map((gib) => `name: ${gib}gb\ntype: P40-${gib}Q`),
    trace: (seed) => makeTrace(seed),
    hasTargets: true,
  },
  {
    name: "10 each of 16, 24 and 48 GiB",
    gpus: "T4x10,A10x10,A40x10",
    cards: [oneSize(16, [1, 2, 4, 8, 16]), oneSize(24, SIZES), oneSize(48, [...SIZES, 48])].flatMap((card) =>
      Array(10).fill(card),
    ),
    profiles: SIZES.map((gib) => `name: ${gib}gb\nmemory: ${gib}GiB`),
    trace: (seed) => makeTrace(seed, 10 * (16 + 24 + 48)),
  },
  {
    name: "32 A100s with MIG",
    gpus: "A100-MIGx32",
    cards: Array(32).fill(mig),
    profiles: Object.entries(MIG_TYPES).map(([gib, type]) => `name: ${gib}gb\ntype: ${type}`),
    trace: (seed) => makeTrace(seed, 32 * 40, { 5: 40, 10: 30, 20: 20, 40: 10 }),
  },
];

/** The share of memory that depth-first refuses: each VM goes to the card with the most vGPUs that has room. */
function depthFirst(cards, trace) {
  const vms = trace
    .split("\n")
    .slice(1)
    .map((row) => row.split(",").slice(1).map(parseFloat));
  const running = cards.map(() => []);
  let refused = 0;
  for (const [gib, start, end] of vms) {
    let best = null;
    for (const [index, card] of cards.entries()) {
      const here = (running[index] = running[index].filter((vm) => vm.end > start));
      const vgpu = card(here, gib);
      if (vgpu && (!best || here.length > best.here.length)) best = { here, vgpu };
    }
    if (best) best.here.push({ ...best.vgpu, end });
    else refused += gib;
  }
  return refused / total(vms, ([gib]) => gib);
}

const env = { ...process.env, NODE_EXTRA_CA_CERTS: undefined };
const node = (...args) => execFileSync(process.execPath, args, { env, maxBuffer: 1 << 28, stdio: "pipe" });

function medianMs(runs, ...args) {
  const times = Array.from({ length: runs }, () => {
    const start = performance.now();
    node(...args);
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[Math.floor(runs / 2)];
}

const percent = (share) => `${(100 * share).toFixed(2)}%`;

function measure({ name, gpus, cards, profiles, trace, hasTargets }, root, report) {
  node(BINARY, "demo", root, "--gpus", gpus);
  fs.writeFileSync(`${root}/etc/vgpuctl/profiles/sizes.yaml`, profiles.join("\n---\n"));
  // It switches MIG on.
  node(BINARY, "--root", root, "apply");
  const command = [BINARY, "--root", root, "replay", `${root}/trace.csv`];
  const play = (policy, moves) => JSON.parse(node(...command, "--policy", policy, "--moves", moves, "--json"));
  const share = ({ refusedMiB, requestedMiB }) => refusedMiB / requestedMiB;
  const runs = SEEDS.map((seed) => {
    const text = trace(seed);
    fs.writeFileSync(`${root}/trace.csv`, text);
    const moving = play("pack", "3");
    const still = { pack: share(play("pack", "0")), spread: share(play("spread", "0")) };
    return { ...still, peer: depthFirst(cards, text), moving: share(moving), moves: (100 * moving.moves) / VMS };
  });
  const mean = (field) => total(runs, (run) => run[field]) / runs.length;
  const row = (what, value, target, met) =>
    report(`${name}: ${what}`, value, hasTargets ? target : "", hasTargets ? met : null);

  row("memory refused by depth-first", percent(mean("peer")), "", null);
  row("memory refused by spread", percent(mean("spread")), "", null);
  row(
    "memory refused by pack",
    percent(mean("pack")),
    `at most ${percent(mean("peer"))}`,
    mean("pack") <= mean("peer"),
  );
  const half = mean("peer") / 2;
  row(
    "memory refused by pack with --moves 3",
    percent(mean("moving")),
    `at most ${percent(half)}`,
    mean("moving") <= half,
  );
  row("moves for 100 VMs", mean("moves").toFixed(2), "at most 5", mean("moves") <= 5);
  for (const [what, ...flags] of [["pack", "--policy", "pack"], ["every policy"]]) {
    const ratio = medianMs(3, ...command, ...flags, "--moves", "3") / medianMs(9, "-e", "0");
    row(`replay of ${VMS} VMs, ${what}, --moves 3`, `${ratio.toFixed(0)} x Node`, "under 100 x", ratio < 100);
  }
}

export default async function placement(report) {
  const work = fs.mkdtempSync(path.join(os.tmpdir(), "vgpuctl-bench-"));
  try {
    for (const [index, host] of HOSTS.entries()) measure(host, `${work}/${index}`, report);
  } finally {
    fs.rmSync(work, { recursive: true });
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await placement((name, value, target, met) => {
    console.log(`${name.padEnd(76)}${value.padEnd(12)}${target}${met === null ? "" : met ? "  met" : "  MISSED"}`);
    if (met === false) process.exitCode = 1;
  });
}
