// Makes traces of VM starts and stops. By itself: node make-trace.mjs SEED > trace.csv
// The size mixes are invented. Lifetimes are 40 quantiles, capped at 6 h, of the single-GPU jobs in Alibaba's public
// cluster-trace-gpu-v2023.
import { fileURLToPath } from "node:url";

const SHARE_BY_GIB = { 1: 10, 2: 20, 3: 10, 4: 20, 6: 15, 8: 10, 12: 10, 24: 5 };
export const SIZES = Object.keys(SHARE_BY_GIB).map(Number);
export const VMS = 10_000;
const LOAD = 0.8;
const LIFETIMES = [
  12, 35, 52, 67, 82, 96, 112, 129, 146, 163, 186, 201, 217, 238, 262, 289, 328, 378, 443, 519, 570, 659, 750, 846, 941,
  1056, 1191, 1322, 1516, 1799, 2102, 2482, 3021, 3660, 4177, 5099, 7380, 11193, 20221, 21600,
];

const mean = (list) => list.reduce((a, b) => a + b) / list.length;

/** Poisson arrivals that offer 80% of a host's memory, by default that of 32 P40s. Profiles are named as "4gb". */
export function makeTrace(seed, hostGib = 32 * 24, shareByGib = SHARE_BY_GIB) {
  let state = (seed * 7919) % 2147483647 || 1;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const pick = (list) => list[Math.floor(random() * list.length)];
  const sizes = Object.entries(shareByGib).flatMap(([gib, share]) => Array(share).fill(Number(gib)));
  const secondsBetween = (mean(sizes) * mean(LIFETIMES)) / (LOAD * hostGib);
  const rows = ["vm,profile,start,end"];
  for (let i = 0, now = 0; i < VMS; i++) {
    now -= Math.log(random()) * secondsBetween;
    rows.push(`vm-${i},${pick(sizes)}gb,${now.toFixed(3)},${(now + pick(LIFETIMES)).toFixed(3)}`);
  }
  return rows.join("\n");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(makeTrace(Number(process.argv[2] ?? 1)));
