import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { afterAll, beforeAll, describe, expect, onTestFailed, test } from "vitest";
import { parseCardList } from "../../src/simulator/card-list";
import { SimulatedContainer } from "../../src/simulator/cuda/containers";
import { cudaGpusOf, installCuda, libraryOf } from "../../src/simulator/cuda/driver";
import { HAMI_LIBRARY, mountedAt, nodesOf, slice, variablesOf } from "../support/containers";
import { tally } from "../support/rig";
import { ControlPlane } from "./control-plane.mjs";
import { claimOf, deletePod, ownerName, scheduled, SimNode, uuidOf, verdictOn } from "./node";
import { eventually } from "./programs.mjs";

const cluster = new ControlPlane();
beforeAll(async () => {
  await (await cluster.start()).startApiServer();
  cluster.startScheduler();
});
afterAll(() => cluster.stop());

/** A host on the ordinary driver, whose agent is as in a pod. */
async function cudaNode(name: string, gpus: string, profiles: Record<string, object>, settings = {}) {
  const cards = parseCardList(gpus).map((slot) => ({ ...slot, cuda: true }));
  const node = new SimNode(cluster, name, cards);
  installCuda(node.machine.tree);
  await node.write(HAMI_LIBRARY, "");
  await node.config({ gpus: [{ match: "NVIDIA", containers: true, ...settings }] });
  if ("mig" in settings) await node.ok("apply");
  await node.profiles(profiles);
  await Promise.all([cluster.addNode(name), cluster.deploy(node.root)]);
  await node.startAgentAsInPod();
  return node;
}

/** Does what a runtime does with CDI ids. Its hook is run as the spec has it, outside the agent's namespace. */
function start(node: SimNode, name: string, ids: string[]) {
  const container = new SimulatedContainer(node.machine, name, ids);
  const [{ path, args, env }] = container.edits.hooks.filter(({ hookName }) => hookName === "createRuntime");
  const { status, stderr, error } = spawnSync(path, args.slice(1), {
    input: JSON.stringify(container.state),
    env: Object.fromEntries(env!.map((line) => line.split("="))),
    encoding: "utf8",
  });
  if (status === 0) return container;
  container.kill();
  throw error ?? new Error(stderr);
}

async function cdiIdsOf(node: SimNode, claim) {
  const { error, devices } = await node.prepare(claim);
  expect(error).toBe("");
  return devices.flatMap(({ cdiDeviceIds }) => cdiDeviceIds);
}

describe("a T4 with slices of two sizes", () => {
  let node: SimNode;
  const claims = new Map();
  const gpu = () => cudaGpusOf(node.machine.cards)[0];
  const verdict = async (pod: string) => {
    await cluster.addPod(pod, pod.split("-")[0], "t4");
    return claims.set(pod, await verdictOn(cluster, pod)).get(pod) !== null;
  };
  beforeAll(async () => {
    const profiles = {
      large: slice("4GiB"),
      small: slice("1GiB", { compute: 30, isolation: "hami" }),
      unheld: slice("1GiB", { isolation: "mig" }),
    };
    node = await cudaNode("t4", "T4", profiles, { memory: "12GiB" });
  });
  afterAll(() => node.agent.stop());

  test("has counters for memory and compute, and no class that nothing enforces", async () => {
    onTestFailed(() => console.error(node.agent.output));
    const offered = await node.offered();
    expect(tally(offered, "profile")).toEqual({ large: 3, small: 3 });
    expect(offered.at(-1)).toMatchObject({ isolation: "hami", memoryMiB: 1024, computePercent: 30 });
    expect((await node.slices()).flatMap(({ spec }) => spec.sharedCounters ?? [])).toMatchObject([
      { counters: { "memory-mib": { value: "12288" }, "compute-percent": { value: "100" } } },
    ]);
    await node.says('"unheld" is not offered on this host');
  });

  test("is filled by the scheduler, and no further", async () => {
    for (const pod of ["large-1", "small-1", "large-2", "small-2", "small-3"]) expect(await verdict(pod)).toBe(true);
    // 1 GiB and 10% are left.
    for (const pod of ["large-3", "small-4"]) expect(await verdict(pod)).toBe(false);
    const owners = [...claims.values()].filter(Boolean).map(ownerName).sort();
    await eventually(async () => expect(await node.owners()).toEqual(owners));
    await deletePod(cluster, "small-4");
  });

  test("has its slices in list --cluster, with their isolations", async () => {
    const list = () =>
      node.spawn(["list", "--cluster", "--profile", "small"], { env: { KUBECONFIG: cluster.admin } }).done;
    await eventually(async () =>
      expect((await list()).stdout).toMatch(/^NODE .* ISOLATION .*\nt4 .* small .* hami +0000:3b:00.0 /),
    );
  });

  test("holds a claim's container to its memory, by a hook that runs on the host", async () => {
    const ids = await cdiIdsOf(node, claims.get("large-1"));
    const container = start(node, "main", ids);
    expect(nodesOf(container)).toEqual(expect.arrayContaining(["/dev/nvidiactl", "/dev/nvidia0"]));
    expect(gpu().state.limits).toEqual({ [container.cgroup]: 4096 });
    expect(() => start(node, "sidecar", ids)).toThrow('in use by the container "main"');
    container.kill();
    const restarted = start(node, "main", ids);
    expect(gpu().state.limits[restarted.cgroup]).toBe(4096);
    restarted.kill();
  });

  test("gives a claim's slice to its pod, and to no other container", async () => {
    const claim = claims.get("small-1");
    const ids = await cdiIdsOf(node, claim);
    expect(() => start(node, "podman", [`vgpuctl/slice=${uuidOf(claim)}`])).toThrow(
      `belongs to the Kubernetes claim "${ownerName(claim)}"`,
    );
    const container = start(node, "main", ids);
    expect(variablesOf(container)).toMatchObject({ CUDA_DEVICE_MEMORY_LIMIT_0: "1024m", CUDA_DEVICE_SM_LIMIT: "30" });
    expect(mountedAt(container, HAMI_LIBRARY)).toBe(node.path(HAMI_LIBRARY));
    container.kill();
  });

  test("follows a driver's upgrade with no command on the host", async () => {
    const ids = await cdiIdsOf(node, claims.get("large-1"));
    installCuda(node.machine.tree, "620.10.01");
    await node.reloadDriver();
    const container = await eventually(() => start(node, "main", ids));
    expect(mountedAt(container, libraryOf("620.10.01"))).toBeDefined();
    container.kill();
  });

  test("keeps a deleted claim's slice until its container ends, and then gives the room to a waiting pod", async () => {
    const claim = claims.get("large-2");
    const container = start(node, "stubborn", await cdiIdsOf(node, claim));
    await node.agent.stop();
    await deletePod(cluster, "large-3");
    await deletePod(cluster, "large-2");
    node.agent.start();
    await node.says(`Released ${ownerName(claim)}.`);
    expect(await node.owners()).toContain("stubborn");
    await eventually(async () => expect(tally(await node.offered(), "profile").large).toBe(2));
    expect(await verdict("large-4")).toBe(false);
    container.kill();
    const next = await claimOf(cluster, "large-4");
    start(node, "main", await cdiIdsOf(node, next)).kill();
  });
});

test("a claim gets a MIG instance, or a pool's slice under MPS whose daemon the agent keeps running", async () => {
  const profiles = {
    instance: slice("9GiB", { isolation: "mig" }),
    pooled: slice("1G", { isolation: "mps", count: 1 }),
  };
  const node = await cudaNode("mixed", "T4,H100", profiles, { mig: true });
  onTestFailed(() => console.error(node.agent.output));
  const onMig = start(node, "a", await cdiIdsOf(node, await scheduled(cluster, "instance", "instance")));
  expect(nodesOf(onMig).filter((path) => path.includes("nvidia-cap"))).toHaveLength(2);

  const onMps = start(node, "b", await cdiIdsOf(node, await scheduled(cluster, "pooled", "pooled")));
  expect(variablesOf(onMps).CUDA_MPS_PINNED_DEVICE_MEM_LIMIT).toBe("0=1024M");
  const daemons = () =>
    fs.readdirSync(node.path("/proc")).filter((pid) => node.machine.tree.exists(`/proc/${pid}/simulated-mps`));
  const [killed] = daemons();
  node.guests.kill(Number(killed));
  await eventually(() => expect(daemons()).toHaveLength(1));
});
