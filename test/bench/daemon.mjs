import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { atMost, BINARY, demoHost, env, median } from "./tools.mjs";

const IDLE_S = 60;
const TICKS_A_SECOND = 100;

async function until(condition) {
  const started = performance.now();
  while (!condition()) {
    if (performance.now() - started > 30_000) throw new Error("the daemon did not act in 30 s");
    await sleep(5);
  }
  return performance.now() - started;
}

export default async function daemon(report) {
  const profiles = (extra) =>
    `name: pool\ntype: T4-1Q\ncount: 256\n---\nname: extra\ntype: [P40-1Q, T4-1Q]\ncount: ${extra}\n`;
  const host = demoHost("T4x16,P40", profiles(0));
  const child = spawn(process.execPath, [BINARY, "--root", host.root, "daemon"], { env, stdio: "ignore" });
  const devices = () => fs.readdirSync(`${host.root}/sys/bus/mdev/devices`).length;
  try {
    await until(() => devices() === 256);
    await sleep(3000);
    // Its own time, and its children's.
    const ticks = () =>
      fs
        .readFileSync(`/proc/${child.pid}/stat`, "utf8")
        .split(" ")
        .slice(13, 17)
        .reduce((sum, field) => sum + Number(field), 0);
    const before = ticks();
    await sleep(IDLE_S * 1000);
    atMost(report, "idle daemon, 256 devices: one core", (100 * (ticks() - before)) / TICKS_A_SECOND / IDLE_S, 1, "%");
    const kib = /VmRSS:\s*(\d+)/.exec(fs.readFileSync(`/proc/${child.pid}/status`, "utf8"))[1];
    atMost(report, "idle daemon, 256 devices: memory", kib / 1024, 100, " MB");

    const [edits, parents] = [[], []];
    const parent = `${host.root}/sys/class/mdev_bus/0000:4b:00.0`;
    const target = fs.readlinkSync(parent);
    for (let extra = 1; extra < 10; extra += 2) {
      host.setProfiles(profiles(extra));
      edits.push(await until(() => devices() === 256 + extra));
      await sleep(700);
      // A parent that is away while its pool grows, and then registers, as udev would report it.
      fs.rmSync(parent);
      host.setProfiles(profiles(extra + 1));
      await sleep(1000);
      fs.symlinkSync(target, parent);
      host.write("/run/vgpuctl/wake", "");
      parents.push(await until(() => devices() === 257 + extra));
      await sleep(700);
    }
    atMost(report, "daemon: a saved profile takes effect in", median(edits), 1000, " ms");
    atMost(report, "daemon: a registered parent takes effect in", median(parents), 1000, " ms");
  } finally {
    child.kill();
    await once(child, "close");
  }
}
