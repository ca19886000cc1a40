import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { Files } from "../../src/host/files";
import type { Host } from "../../src/host/host";
import { withOwnPrograms } from "../../src/host/pod";
import { pidOf, THIS_MACHINE } from "../../src/host/processes";
import { ENVIRONMENT, runProgram } from "../../src/host/programs";
import { realHost } from "../../src/host/real";
import { programFile } from "../../src/host/program-file";
import { daemonOf, mps } from "../../src/schemes/slices/isolations/mps";
import type { Slice, SlicedGpu } from "../../src/schemes/slices/notes";
import { MPS_CONTROL } from "../../src/vendors/nvidia/mps";
import { cudaHost } from "../support/containers";
import { unpackMps } from "../support/debian-mps";

// Debian's own nvidia-cuda-mps-control, whose daemon runs without a GPU. Its servers do not, so no client is ever limited.

// Not TMPDIR: a socket's path must be short.
const work = fs.mkdtempSync("/tmp/m");
const PATH = `${work}/usr/bin:${work}/usr/sbin:${ENVIRONMENT.PATH}`;

const gpu = { uuid: "GPU-5ca1ab1e-0000-4000-8000-000000000000", minor: 0 } as SlicedGpu;

const sliceOf = (memoryMiB: number, compute: number | null): Slice => ({
  ...{ uuid: crypto.randomUUID(), attributes: [], ready: true },
  shape: { isolation: "mps", memoryMiB, compute },
});
const [small, large] = [sliceOf(512, 40), sliceOf(1500, 20)];

let host: Host;
const daemon = (slice = large) => daemonOf(host.files, gpu, slice);
const unusable = sliceOf(1024, 150);

beforeAll(() => unpackMps(work));
afterAll(() => fs.rmSync(work, { recursive: true }));

// Its files are under a root of its own, and its processes are real.
beforeEach(() => {
  const files = new Files(fs.mkdtempSync(`${work}/`));
  fs.symlinkSync("/proc", files.path("/proc"));
  fs.symlinkSync(`${work}/usr`, files.path("/usr"));
  files.makeFolder("/dev/shm");
  host = {
    ...realHost(files),
    run: (program, args, options) => runProgram(program, args, { ...options, env: { ...options?.env, PATH } }),
  };
});
afterEach(async () => void (await Promise.all([small, large, unusable].map((slice) => daemon(slice).stop(host)))));

const pid = () => pidOf(host.files.text(`${daemon().folder}/process`)!);
const isDown = (slice = large) => mps.isDown!(host.files, gpu, slice);
const mountedAt = (inside: string) =>
  mps.edits(host.files, gpu, large).mounts!.find(({ containerPath }) => containerPath === inside)!.hostPath;
const inodes = () => ["/dev/shm/", "/tmp/nvidia-mps"].map((inside) => fs.statSync(mountedAt(inside)).ino);

async function limits(of = daemon()) {
  const memory = await of.ask(host, "get_default_device_pinned_mem_limit", "0");
  return [memory.stdout.trim(), (await of.ask(host, "get_default_active_thread_percentage")).stdout.trim()];
}

async function kill() {
  process.kill(pid(), "SIGKILL");
  await expect.poll(() => isDown()).toBe(true);
}

test("each slice of a GPU has a daemon of its own, with its limits, until it ends", async () => {
  expect(isDown()).toBe(true);
  await mps.setUp!(host, gpu, small, []);
  await mps.setUp!(host, gpu, large, [small]);
  expect([await limits(daemon(small)), await limits()]).toEqual([
    ["512M", "40.0"],
    ["1G", "20.0"],
  ]);
  await kill();
  expect(isDown(small)).toBe(false);
  await mps.tearDown!(host, gpu, small, [large]);
  expect(isDown(small)).toBe(true);
});

test("a killed daemon comes back with its limits, in the folders that containers have mounted", async () => {
  await mps.setUp!(host, gpu, large, []);
  const before = inodes();
  await kill();
  await mps.setUp!(host, gpu, large, []);
  expect([isDown(), await limits(), inodes()]).toEqual([false, ["1G", "20.0"], before]);
});

test("the daemon has the /dev/shm that its containers get, which is not the host's and is emptied between them", async () => {
  await mps.setUp!(host, gpu, large, []);
  const [first, before, shm] = [pid(), inodes(), mountedAt("/dev/shm/")];
  fs.writeFileSync(`${shm}/of-a-container`, "");
  expect(fs.readdirSync(`/proc/${first}/root/dev/shm`)).toEqual(["of-a-container"]);
  expect(fs.existsSync("/dev/shm/of-a-container")).toBe(false);
  await mps.admit!(host, gpu, large, { cgroups: [], siblings: [], wasUsed: true });
  expect(pid()).toBe(first);
  expect([fs.readdirSync(shm), inodes(), await limits()]).toEqual([[], before, ["1G", "20.0"]]);
  await mps.tearDown!(host, gpu, large, []);
  expect(fs.existsSync(shm)).toBe(false);
});

test("a server of another user can reach the daemon, and that user cannot from the host", async () => {
  for (const folder of [work, host.files.root]) fs.chmodSync(folder, 0o755);
  await mps.setUp!(host, gpu, large, []);
  const env = { PATH, CUDA_MPS_PIPE_DIRECTORY: mountedAt("/tmp/nvidia-mps") };
  const asUser = ["--reuid=1000", "--regid=1000", "--clear-groups", MPS_CONTROL];
  const ask = (...command: string[]) =>
    runProgram(command[0], command.slice(1), { env, input: "get_default_active_thread_percentage\n" });
  expect((await ask("nsenter", `--target=${pid()}`, "--mount", "setpriv", ...asUser)).stdout).toBe("20.0\n");
  expect((await ask("setpriv", ...asUser)).stdout).toBe("");
});

test("limits that someone has changed are set again before a container starts", async () => {
  await mps.setUp!(host, gpu, large, []);
  await daemon().ask(host, "set_default_active_thread_percentage", "100");
  await daemon().ask(host, "set_default_device_pinned_mem_limit", "0", "0G");
  await mps.admit!(host, gpu, large, { cgroups: [], siblings: [] });
  expect(await limits()).toEqual(["1G", "20.0"]);
});

test("a limit that the daemon ignores, with exit status 0, is an error", async () => {
  await expect(mps.setUp!(host, gpu, unusable, [])).rejects.toThrow("did not take the limit of 150%");
});

test("from a pod, the host's program is found, and its daemon is started in the host's namespaces", async () => {
  // This process plays the pod. Only the other has the program, behind an absolute link as Debian's alternatives make.
  const [hidden, bin] = [host.files.path("/hidden"), host.files.path("/sbin")];
  for (const folder of [hidden, bin]) fs.mkdirSync(folder);
  fs.symlinkSync(`${hidden}/${MPS_CONTROL}`, `${bin}/${MPS_CONTROL}`);
  fs.unlinkSync(host.files.path("/usr"));
  const script = 'mount --bind "$0" "$1" && echo ready && exec cat';
  const init = spawn("unshare", ["--mount", "--ipc", "sh", "-c", script, `${work}/usr/bin`, hidden]);
  onTestFinished(() => void (init.kill(), vi.unstubAllEnvs()));
  await once(init.stdout, "data");
  expect(programFile(host.files, MPS_CONTROL)).toBeNull();

  vi.stubEnv("VGPUCTL_HOST_PID", String(init.pid));
  expect(programFile(host.files, MPS_CONTROL)?.isFile()).toBe(true);
  const env = { PATH: `${bin}:${ENVIRONMENT.PATH}` };
  const run: Host["run"] = (program, args, options) =>
    realHost(THIS_MACHINE).run(program, args, { ...options, env: { ...options?.env, ...env } });
  await mps.setUp!(withOwnPrograms({ ...host, run }), gpu, large, []);
  expect(fs.readlinkSync(`/proc/${pid()}/ns/ipc`)).toBe(fs.readlinkSync(`/proc/${init.pid}/ns/ipc`));
  expect(await limits()).toEqual(["1G", "20.0"]);
});

test("the simulator answers as the real program does", async () => {
  const MEMORY = "default_device_pinned_mem_limit 0";
  const THREADS = "default_active_thread_percentage";
  const commands = [
    ...["get_server_list", `get_${MEMORY}`, `get_${THREADS}`, "no_such_command"],
    ...["2G", "1500M", "512M", "1024M", "0G", "2", "1.5G", "80G"].flatMap((size) => [
      `set_${MEMORY} ${size}`,
      `get_${MEMORY}`,
    ]),
    ...[25, 0, 150, 100, 1].flatMap((percent) => [`set_${THREADS} ${percent}`, `get_${THREADS}`]),
    ...["set_active_thread_percentage 99999 20", "set_device_pinned_mem_limit 99999 0 2G"],
    ...["quit -t 5", "get_server_list"],
  ];
  async function transcript(on: Host) {
    const its = daemonOf(on.files, gpu, large);
    await its.start(on);
    const answers = [];
    for (const command of commands) {
      const { status, stdout } = await its.ask(on, command);
      answers.push({ command, status, stdout });
    }
    return answers;
  }
  expect(await transcript(await (await cudaHost("T4")).host())).toEqual(await transcript(host));
});
