import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { COMMANDS } from "../../src/cli/commands";
import { reportFor } from "../../src/cli/through-daemon";
import { UserSocket } from "../../src/daemon/users";
import { Allowances, LIMITS } from "../../src/daemon/users/limits";
import { worldOf } from "../../src/main";
import { cudaHost, slice } from "../support/containers";

/** The socket in this process, whose own user is the one member of a team. */
async function served() {
  const rig = await cudaHost("L40S", { nb: slice("2GiB", { isolation: "hami", count: 1 }) });
  await rig.ok("apply");
  const host = await rig.host();
  const context = { ...worldOf(process.stdout, process.stderr, {}), host, commands: COMMANDS };
  const logged: string[] = [];
  const report = (request, viewer) => reportFor(request, viewer, context as never);
  const team = { name: "t", users: [os.userInfo().username], vms: [], memoryMiB: null, memoryPerUserMiB: null };
  const service = { host, teams: () => [team], report, wake: () => undefined };
  const socket = new UserSocket(service, (line) => logged.push(line));
  await socket.followTeams();
  onTestFinished(() => socket.close());
  const connect = () => net.connect(rig.path("/run/vgpuctl.sock")).on("error", () => undefined);
  async function send(line: string) {
    const client = connect().setEncoding("utf8");
    let reply = "";
    client.on("data", (text) => (reply += text)).write(`${line}\n`);
    await new Promise((resolve) => client.on("close", resolve));
    return JSON.parse(reply);
  }
  return { rig, logged, connect, send };
}

const VALID = [
  { wants: "report", command: "list", flags: { gpu: "3b:00.0", json: true }, colour: false },
  { wants: "report", command: "usage", flags: { since: "2026-11", by: "team" }, colour: false },
  { wants: "try-run", profile: "nb", count: 1, name: "x", placeholders: [] },
  { wants: "prepare-run", profile: "none", count: 1, name: "x", placeholders: ["cdi"], waitMs: 0 },
  { wants: "start-run", pid: 1, hold: true },
  { wants: "finish-run", since: 0 },
  { wants: "start-container", uuid: "4f2a61de-7c3b-4e0a-9d55-0c1f6a2b8e47", digest: "", container: {} },
];

test("any request gets one clear answer, and a bad one changes nothing", async () => {
  const { rig, logged, send } = await served();
  const before = [await rig.list(), fs.readdirSync(rig.path("/run"))];
  const odd = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom("../../etc", "apply", "\ud800", -1, 2 ** 53, "__proto__"),
  );
  const mangled = fc.tuple(fc.constantFrom(...VALID), fc.nat(), odd).map(([request, at, value]) => {
    const keys = Object.keys(request);
    const key = keys[at % keys.length];
    return JSON.stringify({
      ...request,
      [key]: key === "flags" ? { gpu: value, since: value, by: value, root: value } : value,
    });
  });
  await fc.assert(
    fc.asyncProperty(fc.oneof(mangled, mangled, fc.json(), fc.string()), async (line) => {
      const reply = await send(line);
      expect(Object.keys(reply)).toEqual([expect.stringMatching(/^(result|failure)$/)]);
      expect(JSON.stringify(reply)).not.toMatch(/This is a bug|daemon has failed/);
    }),
    { seed: 25, numRuns: 150 },
  );
  expect([logged, await rig.list(), fs.readdirSync(rig.path("/run"))]).toEqual([[], ...before]);
});

test("only reports are run, a large request is refused, and a client that hangs holds up nobody", async () => {
  const { connect, send } = await served();
  const hanging = connect();
  await once(hanging, "connect");
  hanging.write('{"wants":');
  for (const [command, flags] of [
    ["apply", {}],
    ["backup", {}],
    ["list", { cluster: true }],
  ])
    expect(await send(JSON.stringify({ ...VALID[0], command, flags }))).toMatchObject({
      failure: { reason: "forbidden" },
    });
  expect((await send(" ".repeat(LIMITS.requestBytes))).failure.message).toContain("at most");
  expect(await send(JSON.stringify(VALID[0]))).toMatchObject({ result: { status: 0 } });
});

test("each user has their own limits of connections and of rate", () => {
  const allowances = new Allowances();
  const open = Array.from({ length: LIMITS.connectionsPerUser }, () => allowances.take(1, 0));
  expect(() => allowances.take(1, 0)).toThrow("requests open");
  for (const end of open) end();
  for (let made = open.length; made < LIMITS.burst; made++) allowances.take(1, 0)();
  expect(() => allowances.take(1, 0)).toThrow("a second");
  allowances.take(2, 0);
  allowances.take(1, 1000 / LIMITS.perSecond);
});
