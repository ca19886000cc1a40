import fs from "node:fs";
import { credentials, makeGenericClientConstructor } from "@grpc/grpc-js";
import { expect } from "vitest";
import { DRA_PLUGIN, REGISTRATION } from "../../src/kubernetes/wire";
import { parseCardList } from "../../src/simulator/card-list";
import { SimRig } from "../support/sim";
import { CLAIMS, type ControlPlane, DRA, PODS } from "./control-plane.mjs";
import { type Daemon, eventually } from "./programs.mjs";

function call(service, socket: string, method: string, request: object) {
  const Client = makeGenericClientConstructor(service, "");
  const client = new Client(`unix:${socket}`, credentials.createInsecure(), { "grpc.use_local_subchannel_pool": 1 });
  return new Promise((resolve, reject) =>
    client[method](request, (error, answer) => (error ? reject(error) : resolve(answer))),
  ).finally(() => client.close());
}

/** A simulated host with its agent, and a gRPC client that stands in for its kubelet. */
export class SimNode extends SimRig {
  agent!: Daemon;

  constructor(
    readonly cluster: ControlPlane,
    readonly name: string,
    gpus: string | ReturnType<typeof parseCardList>,
  ) {
    fs.mkdirSync(`${cluster.folder}/${name}`);
    super(`${cluster.folder}/${name}`, typeof gpus === "string" ? parseCardList(gpus) : gpus);
  }

  async startAgent() {
    this.agent = await this.cluster.startAgent(this.name, this.root, "--rescan", "1s");
    await this.says("Publishing");
  }

  async startAgentAsInPod() {
    const { cluster, name, root } = this;
    const image = fs.mkdtempSync(`${cluster.folder}/image-`);
    const pod = ["unshare", "--mount", "test/control-plane/pod.sh", root, image, process.cwd()];
    const agent = ["--root", root, "kubernetes", "agent", "--node-name", name, "--rescan", "1s"];
    this.agent = cluster.run(`agent-${name}`, [...pod, process.execPath, `${image}/dist/vgpuctl.js`, ...agent], {
      KUBECONFIG: cluster.kubeconfig(name, await cluster.agentToken(name)),
      VGPUCTL_HOST_PID: String(process.pid),
    });
    await this.says("Publishing");
  }

  says(text: string) {
    return eventually(() => expect(this.agent.output).toContain(text));
  }

  slices() {
    return this.cluster.list(`${DRA}/resourceslices?fieldSelector=spec.nodeName=${this.name}`);
  }

  /** The attributes of each published device, as plain values. */
  async offered() {
    return (await this.slices())
      .flatMap(({ spec }) => spec.devices ?? [])
      .map(({ attributes }) =>
        Object.fromEntries(Object.entries(attributes).map(([name, value]) => [name, Object.values(value)[0]])),
      );
  }

  async owners() {
    return (await this.list()).flatMap(({ owner }) => owner?.name ?? []).sort();
  }

  info() {
    return call(REGISTRATION, this.path("/var/lib/kubelet/plugins_registry/vgpuctl.sock"), "GetInfo", {});
  }

  private async ask(method: string, { metadata: { namespace, name, uid } }) {
    const answer = await call(DRA_PLUGIN, (await this.info()).endpoint, method, { claims: [{ namespace, name, uid }] });
    return answer.claims[uid];
  }

  prepare(claim) {
    return this.ask("NodePrepareResources", claim);
  }

  unprepare(claim) {
    return this.ask("NodeUnprepareResources", claim);
  }

  cdiSpecs() {
    return this.machine.tree
      .list("/var/run/cdi")
      .map((name) => JSON.parse(this.machine.tree.text(`/var/run/cdi/${name}`)));
  }
}

/** A host that has joined the cluster. Its agent is yet to be started. */
export async function joined(cluster: ControlPlane, name: string, gpus: string, profiles: Record<string, object>) {
  const node = new SimNode(cluster, name, gpus);
  await node.profiles(profiles);
  await Promise.all([cluster.addNode(name), cluster.deploy(node.root)]);
  return node;
}

export const ownerName = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
export const grantOf = (claim) => claim.status.allocation.devices.results[0];
export const uuidOf = (claim) => grantOf(claim).device.slice(-36);

/** Waits for the scheduler's verdict on a pod: its claim, or null for "no room". */
export function verdictOn(cluster: ControlPlane, name: string) {
  return eventually(async () => {
    const { spec, status } = await cluster.call("GET", `${PODS}/${name}`);
    if (spec.nodeName) return cluster.call("GET", `${CLAIMS}/${status.resourceClaimStatuses[0].resourceClaimName}`);
    expect(status.conditions?.[0].message).toContain("cannot allocate all claims");
    return null;
  });
}

export function claimOf(cluster: ControlPlane, pod: string) {
  return eventually(async () => (await verdictOn(cluster, pod)) ?? expect.fail(`${pod} has no room`));
}

export async function scheduled(cluster: ControlPlane, pod: string, profile: string, node?: string) {
  await cluster.addPod(pod, profile, node);
  return claimOf(cluster, pod);
}

export const deletePod = (cluster: ControlPlane, name: string) =>
  cluster.call("DELETE", `${PODS}/${name}?gracePeriodSeconds=0`);
