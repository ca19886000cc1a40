// Hundreds of VMs that start at once, and a daemon that watches them.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { busyHost, launch } from "./busy-host.mjs";
import { atMost, BINARY, cpuMsOf, env, run } from "./tools.mjs";

const WATCH_S = 60;
const POLL_EVERY_S = 2;
const SCRAPE_EVERY_S = 15;

async function mondayMorning(report, count, atOnce) {
  const host = await busyHost(count);
  const [results, followUps] = [[], []];
  let next = 0;
  async function startOneAfterAnother() {
    for (let index = next++; index < count; index = next++) {
      const started = performance.now();
      const child = spawn(...host.hook(index, "prepare"), { env, stdio: ["pipe", "ignore", "inherit"] });
      child.stdin.end(host.xmlOf(index));
      const [status] = await once(child, "close");
      results.push({ status, seconds: (performance.now() - started) / 1000 });
      if (status !== 0) continue;
      launch(host, index);
      const noting = spawn(...host.startedHook(index), { env, stdio: ["pipe", "ignore", "inherit"] });
      noting.stdin.end(host.xmlOf(index));
      followUps.push(once(noting, "close").then(() => host.hasTypesNoted(index)));
    }
  }
  await Promise.all(Array.from({ length: atOnce }, startOneAfterAnother));
  const noted = (await Promise.all(followUps)).filter(Boolean).length;
  const started = results.filter(({ status }) => status === 0).length;
  const name = `${count} VMs, ${atOnce} starting at once`;
  report(`${name}: started`, String(started), "all", started === count);
  report(`${name}: their types noted`, String(noted), "all", noted === count);
  report(`${name}: the slowest start`, `${Math.max(...results.map(({ seconds }) => seconds)).toFixed(1)} s`, "");
}

/** Asks for changes as an open page does. */
async function keepPageOpen(url, signal) {
  for (let tag = ""; !signal.aborted; await sleep(POLL_EVERY_S * 1000)) {
    const answer = await fetch(`${url}sections`, { headers: { "If-None-Match": tag }, signal });
    await answer.text();
    tag = answer.headers.get("ETag");
  }
}

export async function watching(report, count) {
  const host = await busyHost(count);
  for (let index = 0; index < 200; index++) {
    run(...host.hook(index, "prepare"), host.xmlOf(index));
    launch(host, index);
    run(...host.startedHook(index), host.xmlOf(index));
  }
  const args = [BINARY, "--root", host.root, "daemon", "--listen", "0"];
  const daemon = spawn(process.execPath, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  const leave = new AbortController();
  try {
    let log = "";
    daemon.stderr.on("data", (text) => (log += text));
    while (!log.includes("Ready.")) await sleep(50);
    const url = /http:\S+/.exec(log)[0];
    keepPageOpen(url, leave.signal).catch((error) => leave.signal.aborted || Promise.reject(error));
    await (await fetch(`${url}metrics`)).text();
    await sleep(3000);

    const before = cpuMsOf(daemon.pid);
    for (let second = 0; second < WATCH_S; second += SCRAPE_EVERY_S) {
      await Promise.all([fetch(`${url}metrics`).then((answer) => answer.text()), sleep(SCRAPE_EVERY_S * 1000)]);
    }
    const share = (cpuMsOf(daemon.pid) - before) / WATCH_S / 10;
    atMost(report, `daemon, ${count} VMs, a page open and a scrape every ${SCRAPE_EVERY_S} s: one core`, share, 2, "%");
  } finally {
    leave.abort();
    daemon.kill();
    await once(daemon, "close");
  }
}

export default async function busy(report) {
  await mondayMorning(report, 256, 64);
  await watching(report, 300);
}
