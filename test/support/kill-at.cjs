// Preloaded into vgpuctl, it sends itself SIGKILL at boundary number KILL_AT. A boundary lies on each side of every
// commit, every write to the simulated kernel, every file that libvirt or Proxmox is given, every profile that is saved,
// and every change to the notes of slices, to their CDI specs and to the simulated CUDA driver.
const fs = require("node:fs");
const Sqlite = require("better-sqlite3");

let passed = 0;
const boundary = () => ++passed === Number(process.env.KILL_AT) && process.kill(process.pid, "SIGKILL");

function around(object, name, matters) {
  const original = object[name];
  object[name] = function (...args) {
    if (!matters(this, String(args[0]))) return original.apply(this, args);
    boundary();
    const result = original.apply(this, args);
    boundary();
    return result;
  };
}

const statement = Object.getPrototypeOf(new Sqlite(":memory:").prepare("SELECT 1"));
let written = false;
around(statement, "run", ({ source }) => {
  const commits = source === "COMMIT" && written;
  written = source !== "COMMIT" && (written || !source.startsWith("BEGIN"));
  return commits;
});
around(fs, "writeFileSync", (_, file) => /simulator-writing$|libvirt\/qemu\/|\/etc\/pve\//.test(file));
around(fs, "renameSync", (_, file) => /\/\.(slices|container)@|\/cdi\/|nvidia\/gpus\/.*\/simulated\./.test(file));
around(fs, "renameSync", (_, file) => /\/(etc\/pve|run\/qemu-server|snippets|vgpuctl\/profiles)\//.test(file));
around(fs, "rmSync", (_, file) => file.endsWith("simulator-writing") && fs.existsSync(file));
