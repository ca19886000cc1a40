import fs from "node:fs";
import { once } from "node:events";
import net from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { PROFILES } from "../../support/rig";
import { demoHost } from "../../support/sim";

/** The URL of a server that hangs up. */
async function deadEnd() {
  const server = net.createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return `https://127.0.0.1:${server.address().port}`;
}

describe("the commands", () => {
  test("manifests has a class for each profile, and the files as they are", async () => {
    const host = await demoHost("T4", { no: { type: "T4-2Q" }, 'a" || true': { memory: "8GiB" } });
    await host.write(`${PROFILES}/more files.yml`, "# kept\nname: more\ntype: T4-1Q\n");
    const { stdout } = await host.vgpuctl("kubernetes", "manifests", "--namespace", "on");
    const objects = parseAllDocuments(stdout, { version: "1.1" }).map((document) => document.toJS());
    expect(objects).toEqual((await host.json("kubernetes", "manifests", "--namespace", "on")).items);
    const classes = objects.filter(({ kind }) => kind === "DeviceClass");
    expect(classes.map(({ metadata }) => metadata.name)).toEqual([
      "vgpu-more",
      "vgpu-no",
      expect.stringMatching(/^vgpu-a-true-/),
    ]);
    expect(JSON.stringify(classes.map(({ spec }) => spec))).not.toContain("||");
    const { data } = objects.find(({ kind }) => kind === "ConfigMap");
    expect(Object.keys(data)).toEqual([expect.stringMatching(/^more-files-[\w-]+\.yaml$/), "test.yaml"]);
    expect(Object.values(data)[0]).toBe("# kept\nname: more\ntype: T4-1Q\n");
  });

  test("manifests prints nothing while a profile is invalid", async () => {
    const host = await demoHost("T4", { desk: { tpye: "T4-2Q" } });
    const stderr = expect.stringContaining("test.yaml:");
    expect(await host.vgpuctl("kubernetes", "manifests")).toEqual({ status: 2, stdout: "", stderr });
  });

  test.each([
    ["agent", "--node-name is missing"],
    ["agent --node-name A/B", "--node-name takes"],
    ["agent --node-name a --rescan 0", "--rescan takes"],
    ["agent --node-name a", "There is no cluster to talk to"],
    ["manifests --namespace A", "--namespace takes"],
    ["manifests --kubelet-dir here", "--kubelet-dir takes"],
  ])("kubernetes %s is bad usage", async (line, message) => {
    const host = await demoHost("T4");
    const stderr = expect.stringContaining(message);
    expect(await host.vgpuctl("kubernetes", ...line.split(" "))).toEqual({ status: 2, stdout: "", stderr });
  });

  const withCluster = (cluster: object) =>
    JSON.stringify({
      ...{ "current-context": "c", clusters: [{ name: "c", cluster }] },
      users: [{ name: "u", user: { token: "secret" } }],
      contexts: [{ name: "c", context: { cluster: "c", user: "u" } }],
    });

  test.each([
    ["is missing", null, "ENOENT"],
    ["is empty", "", "no clusters"],
    ["is not YAML", "token: [secret\n", "unexpected end"],
    ["has no context", "clusters: []\n", "names no cluster"],
    ["has no URL", withCluster({ server: "nowhere" }), "not an https URL"],
    ["names a missing file", withCluster({ server: "SERVER", "certificate-authority": "ca" }), "ENOENT"],
  ])("a kubeconfig that %s is named in one line", async (_what, text, cause) => {
    const host = await demoHost("T4");
    if (text !== null) await host.write("/kubeconfig", text.replace("SERVER", await deadEnd()));
    const result = await host.spawn(["list", "--cluster"], { env: { KUBECONFIG: host.path("/kubeconfig") } }).done;
    expect(result).toEqual({ status: 2, stdout: "", stderr: expect.stringContaining(cause) });
    expect(result.stderr).toMatch(/^\S+\/kubeconfig cannot be used as a kubeconfig: .*\n$/);
    expect(result.stderr).not.toContain("secret");
  });

  test("only those that talk to a cluster load its libraries", async () => {
    const host = await demoHost("T4");
    await host.write("/spy.js", `process.on("exit", () => console.error(Object.keys(require.cache).join("\\n")));`);
    // The bundler names the files, so each library is known by a word of its own.
    const words = { kubernetes: "client-certificate-data", grpc: "grpc-status" };
    async function loaded(...args: string[]) {
      const { stderr } = await host.spawn(args, { node: ["-r", host.path("/spy.js")] }).done;
      const texts = stderr.match(/^\/.*\/dist\/.*\.js$/gm)!.map((file) => fs.readFileSync(file, "utf8"));
      return Object.keys(words).filter((library) => texts.some((text) => text.includes(words[library])));
    }
    for (const line of ["list", "gpus", "apply", "cdi", "--help", "kubernetes manifests"]) {
      expect(await loaded(...line.split(" ")), line).toEqual([]);
    }
    expect(await loaded("list", "--cluster")).toEqual(["kubernetes"]);
  });
});
