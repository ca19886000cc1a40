import { expect, onTestFinished, test } from "vitest";
import { HOST_PID } from "../../../src/host/pod-paths";
import { manifestsOf } from "../../../src/kubernetes/manifests";
import { scratch } from "../../support/sim";
import { freshLab } from "../lab-rig";
import { lab, releaseFolder, run } from "../lab.mjs";

const IMAGE = "localhost/vgpuctl";
// The lab's kernel has no overlayfs.
const PODMAN = "podman --storage-driver vfs --root /var/tmp/image/store --runroot /run/podman-image";

/** Builds the Containerfile on this machine, since the lab has no network. Returns a folder that podman can load. */
function buildImage() {
  const work = scratch();
  const buildah = (...args: string[]) =>
    run("buildah", ["--storage-driver", "vfs", "--root", `${work}/store`, "--runroot", `${work}/run`, ...args]).trim();
  const base = buildah("from", "scratch");
  buildah("add", "--quiet", base, run("test/support/debian-base", []).trim(), "/");
  buildah("commit", "--quiet", "--rm", base, "localhost/debian");
  const file = ["-f", "docs/kubernetes/Containerfile", "--build-arg", "BASE=localhost/debian"];
  buildah(
    "build",
    "--quiet",
    "--pull-never",
    "--squash",
    "--isolation",
    "chroot",
    ...file,
    "-t",
    IMAGE,
    releaseFolder(),
  );
  buildah("push", "--quiet", "--disable-compression", IMAGE, `dir:${work}/image`);
  return `${work}/image`;
}

/** The host's folders that the DaemonSet mounts. */
function agentMounts(): string[] {
  const deployment = { namespace: "vgpuctl", image: IMAGE, kubeletDir: "/var/tmp/image/kubelet" };
  const objects = JSON.parse(JSON.stringify(manifestsOf({ ...deployment, profiles: [], files: new Map() })));
  const { volumes } = objects.find(({ kind }) => kind === "DaemonSet").spec.template.spec;
  return volumes.flatMap(({ hostPath }) => hostPath?.path ?? []);
}

test("the agent's image, run as the DaemonSet runs it, makes devices and sees the host's VMs", async () => {
  const image = buildImage();
  const host = await freshLab();
  onTestFinished(async () => void (await host.try(`${PODMAN} rm -aft10; rm -rf /var/tmp/image`)), 120_000);
  lab(["push", image, "/var/tmp/image/dir"]);
  const id = await host.sh(`${PODMAN} pull --quiet dir:/var/tmp/image/dir`);
  const mounts = agentMounts();
  await host.sh(`mkdir -p ${mounts.join(" ")}`);
  await host.profiles({ desk: { type: "T4-2Q", count: 2 } });
  const volumes = mounts.map((folder) => `-v ${folder}:${folder}`).join(" ");
  const flags = `--privileged --pid host --read-only --network none -e ${HOST_PID}=1 ${volumes}`;
  // One container serves all, because vfs copies the whole image for each. The lab has no cluster for the agent itself.
  await host.sh(`${PODMAN} run --detach --name agent ${flags} ${id} daemon`);
  const inImage = (line: string) => host.try(`timeout 200 ${PODMAN} exec agent vgpuctl ${line}`);
  expect(await inImage("kubernetes agent --node-name lab")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("There is no cluster to talk to"),
  });

  await expect.poll(() => host.mdevs(), { timeout: 180_000, interval: 1000 }).toHaveLength(2);
  const [uuid] = await host.mdevs();
  await host.qemu("guest", uuid);
  const seen = JSON.parse((await inImage("list --json")).stdout);
  expect(seen).toEqual(await host.list());
  expect(seen.flatMap(({ owner }) => owner ?? [])).toMatchObject([{ name: "guest", kind: "qemu", running: true }]);
  expect(await inImage(`destroy --force ${uuid}`)).toMatchObject({ status: 4 });
});
