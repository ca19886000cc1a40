import fs from "node:fs";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { type Sandbox, startSandbox } from "./rig";

const IMAGE = "localhost/probe";
const SOON = { timeout: 30_000, interval: 300 };

const slice = (isolation: string, more: object) => ({ for: "containers", isolation, memory: "900MiB", ...more });
const PROFILES = {
  mig: slice("mig", { count: 1 }),
  driver: slice("driver", { compute: 10, count: 1 }),
  hami: slice("hami", { compute: 20, count: 1 }),
  mps: slice("mps", { compute: 30, count: 1 }),
  notebook: slice("mps", { memory: "700MiB", compute: 15 }),
};

const ask = (question: string) => `echo ${question} | nvidia-cuda-mps-control`;

/** For each isolation, a script that finds a process's limit as CUDA would, and what it must print. */
const PROBES = {
  mig: [
    "ls /dev/nvidia[0-9]* /dev/nvidia-caps/*",
    "/dev/nvidia-caps/nvidia-cap3 /dev/nvidia-caps/nvidia-cap4 /dev/nvidia0",
  ],
  driver: ["cat ${CUDA_MPS_PIPE_DIRECTORY:-/tmp/nvidia-mps}/percentage; busybox grep ^0:: /proc/self/cgroup", "10 900"],
  hami: ["/bin/hami-limit", "900m"],
  mps: [
    `${ask("get_default_device_pinned_mem_limit 0")}; ${ask("get_default_active_thread_percentage")}; touch /dev/shm/$$`,
    "900M 30.0",
  ],
};
type Isolation = keyof typeof PROBES;

/** The flags of Docker that undo each isolation's limit. None of these does under podman. */
const REFUSED: Record<Isolation, string[]> = {
  mig: [],
  driver: ["--read-only", "--tmpfs /tmp"],
  hami: ["--read-only", "--tmpfs /tmp"],
  mps: ["--read-only", "--tmpfs /tmp", "--ipc=host"],
};

let host: Sandbox;

beforeAll(async () => {
  host = await startSandbox();
  await host.write("/etc/vgpuctl/config.yaml", stringify({ gpus: [{ match: "NVIDIA", containers: true }] }));
  for (const [name, profile] of Object.entries(PROFILES))
    await host.write(`/etc/vgpuctl/profiles/${name}.yaml`, stringify({ name, ...profile }));
  await host.ok("vgpuctl", "apply");
});
afterEach(() => host.attempt("sh", "-c", "podman rm -aft0; for id in $(docker ps -aq); do docker rm -f $id; done"));
afterAll(() => host?.stop());

const list = async (profile: string) => JSON.parse(await host.ok("vgpuctl", "list", "--profile", profile, "--json"));
const ownerOf = async (profile: string) => (await list(profile))[0].owner?.name ?? null;
const findings = async () =>
  JSON.parse(await host.ok("vgpuctl", "status", "--json")).findings.flatMap(({ check, message }) =>
    check === "slices" ? message : [],
  );

/** With the host's view of its cgroup, so that the probe can name that. */
const runOn = (engine: string, cdi: string, ...flags: string[]) => [
  ...[engine, "run", "--network=none", "--cgroupns=host", "--device", cdi],
  ...flags,
  IMAGE,
];

/** What a probe has printed, with the driver's limit in place of a cgroup. */
async function limitsIn(output: string) {
  const limitOf = (cgroup: string) =>
    host.ok("cat", `/run/stand-ins/limit_sys_fs_cgroup${cgroup.replaceAll("/", "_")}`);
  const lines = output.trim().split(/\s+/);
  return (await Promise.all(lines.map((line) => (line.startsWith("0::") ? limitOf(line.slice(3)) : line)))).join(" ");
}

async function startDaemon() {
  const pid = await host.ok("sh", "-c", "vgpuctl daemon </dev/null >/tmp/daemon.log 2>&1 & echo $!");
  onTestFinished(async () => void (await host.ok("sh", "-c", `kill ${pid}; tail --pid ${pid} -f /dev/null`)));
  await expect.poll(() => host.ok("cat", "/tmp/daemon.log"), SOON).toContain("Ready.");
}

describe.each(["docker", "podman"])("%s", (engine) => {
  describe.each(Object.keys(PROBES) as Isolation[])("under %s", (isolation) => {
    const [script, limits] = PROBES[isolation];
    const probe = ["sh", "-c", script];

    test("exec, another user and an empty environment have the limit, also after a restart, until a kill", async () => {
      await host.ok("vgpuctl", "run", isolation, "--", ...runOn(engine, "{cdi}", "-d", "--name=web"), "sleep", "1000");
      expect(await ownerOf(isolation)).toBe("web");
      expect(await limitsIn(await host.ok(engine, "exec", "web", ...probe))).toBe(limits);
      await host.ok(engine, "restart", "-t", "0", "web");
      expect(await limitsIn(await host.ok(engine, "exec", "--user=1000", "web", "env", "-i", ...probe))).toBe(limits);
      expect(await ownerOf(isolation)).toBe("web");
      await host.ok(engine, "kill", "web");
      await expect.poll(() => ownerOf(isolation), SOON).toBeNull();
    });

    test("with each ordinary flag, the first process has the limit or does not start", async () => {
      const [{ cdi }] = await list(isolation);
      const flags = ["--user 1000", "--tmpfs /run", "--read-only", "--tmpfs /tmp", "--ipc=host"];
      const refused = engine === "docker" ? REFUSED[isolation] : [];
      const others = flags.filter((flag) => !refused.includes(flag)).flatMap((flag) => flag.split(" "));
      expect(await limitsIn(await host.ok(...runOn(engine, cdi, "--rm", ...others), ...probe))).toBe(limits);
      for (const flag of refused) {
        const said = await host.attempt(...runOn(engine, cdi, "--rm", ...flag.split(" ")), ...probe);
        expect(said).toMatchObject({ stdout: "", stderr: expect.stringContaining(`: ${flag} `) });
      }
    });
  });

  test.each([
    ["--privileged", "--privileged gives it every GPU"],
    ["--device=/dev/nvidia0", "--device gives it /dev/nvidia0"],
    ["--env=CUDA_MPS_PIPE_DIRECTORY=/elsewhere", "--env or its image sets CUDA_MPS_PIPE_DIRECTORY"],
  ])("run says why %s is refused, and frees the slice", async (flag, reason) => {
    const said = await host.attempt("vgpuctl", "run", "notebook", "--", ...runOn(engine, "{cdi}", "--rm", flag), "ls");
    expect(said).toMatchObject({
      stdout: "",
      stderr: expect.stringMatching(`(^|\n)"\\w+" cannot have \\S+: ${reason}`),
    });
    expect(said.status).not.toBe(0);
    expect(await list("notebook")).toEqual([]);
  });
});

test("the manual's example for Compose", async () => {
  const example = /```yaml\n(# compose.yaml\n.*?)```\s*```bash\n(.*?)\n```/s;
  const [, file, command] = example.exec(fs.readFileSync("docs/containers.md", "utf8"))!;
  await host.write("/tmp/lab/compose.yaml", file.replace("IMAGE", IMAGE));
  const idle = { network_mode: "none", command: ["sleep", "1000"], stop_grace_period: "0s" };
  await host.write("/tmp/lab/compose.override.yaml", stringify({ services: { notebook: idle } }));
  await host.ok("sh", "-c", `cd /tmp/lab && ${command}`);
  expect(await ownerOf("notebook")).toBe("lab-notebook-1");
  expect(await limitsIn(await host.ok("docker", "exec", "lab-notebook-1", "sh", "-c", PROBES.mps[0]))).toBe(
    "700M 15.0",
  );
  await host.ok("sh", "-c", "cd /tmp/lab && docker compose down");
  await expect.poll(() => list("notebook"), SOON).toEqual([]);
});

test("a daemon of MPS that is killed comes back to its container, and a process that may have missed it is named", async () => {
  const [{ cdi, uuid }] = await list("mps");
  await host.ok(...runOn("docker", cdi, "-d", "--name=web"), "sleep", "1000");
  // The node leads nowhere, and so can be opened only as a path.
  const user = await host.ok("node", "-e", OPEN_GPU, String((await list("mps"))[0].owners[0].pid));
  await startDaemon();
  const [, , daemon] = (await host.ok("cat", `/run/vgpuctl-slices/${uuid}/mps/process`)).split(":");
  await host.ok("sh", "-c", `kill -9 ${daemon}`);
  await expect
    .poll(findings, SOON)
    .toEqual([expect.stringMatching(`"web" used the GPU while MPS was down.*: ${user}.`)]);
  expect(await limitsIn(await host.ok("docker", "exec", "web", "sh", "-c", PROBES.mps[0]))).toBe(PROBES.mps[1]);
  await host.ok("sh", "-c", `kill ${user}`);
  await expect.poll(findings, SOON).toEqual([]);
});

/** Leaves a process in the cgroup of another, with the GPU's node open, and prints its pid. */
const OPEN_GPU = `
  const O_PATH = 0o10000000;
  const stdio = ["ignore", "ignore", "ignore", fs.openSync("/dev/nvidia1", O_PATH)];
  const child = child_process.spawn("sleep", ["1000"], { stdio, detached: true });
  const cgroup = /^0::(.*)/m.exec(fs.readFileSync("/proc/" + process.argv[1] + "/cgroup", "utf8"))[1];
  fs.writeFileSync("/sys/fs/cgroup" + cgroup + "/cgroup.procs", String(child.pid));
  child.unref();
  console.log(String(child.pid));`;

/** crun as it is when it restores a checkpoint. CRIU itself would reach cgroups outside the sandbox. */
const WITHOUT_HOOKS = `#!/bin/sh
/usr/local/bin/node -e '
  const file = process.argv.find((_, index) => process.argv[index - 1] === "--bundle") + "/config.json";
  if (fs.existsSync(file)) fs.writeFileSync(file, JSON.stringify({ ...JSON.parse(fs.readFileSync(file)), hooks: {} }));
' -- "$@"
exec /usr/bin/crun "$@"`;

test("a container that crun starts with no hook is found, limited and recorded", async () => {
  const [{ cdi }] = await list("driver");
  await host.write("/tmp/restoring/crun", WITHOUT_HOOKS);
  await host.ok("chmod", "+x", "/tmp/restoring/crun");
  await host.ok(...runOn("podman", cdi, "-d", "--name=web", "--runtime=/tmp/restoring/crun"), "sleep", "1000");
  expect(await findings()).toEqual([expect.stringContaining('"web" runs on')]);
  await startDaemon();
  await expect.poll(() => ownerOf("driver"), SOON).toBe("web");
  expect(await limitsIn(await host.ok("podman", "exec", "web", "sh", "-c", PROBES.driver[0]))).toBe(PROBES.driver[1]);
  expect(await findings()).toEqual([]);
});

test.each(["docker", "podman"])(
  "under %s, hami keeps an image's preloads, and refuses one with musl",
  async (engine) => {
    const [{ cdi }] = await list("hami");
    async function catIn(name: string, change: string) {
      const build = `cp -a /tmp/image /tmp/${engine}-${name} && cd /tmp/${engine}-${name} && ${change} && tar -cf ../i.tar .`;
      await host.ok("sh", "-c", `${build} && ${engine} import /tmp/i.tar localhost/${name}`);
      const flags = ["--rm", "--network=none", "--device", cdi];
      return host.attempt(engine, "run", ...flags, `localhost/${name}`, "/bin/cat", "/etc/ld.so.preload");
    }
    const own = await catIn("preloading", "echo libm.so.6 >etc/ld.so.preload");
    expect(own.stdout, own.stderr).toBe("/usr/local/vgpu/libvgpu.so\nlibm.so.6\n");
    const musl = await catIn("musl", "rm lib/*/libc.so.6 && touch lib/ld-musl-x86_64.so.1");
    expect(musl.status).not.toBe(0);
    expect((await host.ok("vgpuctl", "history")).split("\n").at(-1)).toContain("its image has musl");
  },
);
