import fs from "node:fs";
import { expect, test } from "vitest";
import { slice } from "../support/containers";
import { ANN, BOB, groupOf, OUTSIDER, sharedServer, SOON } from "../support/users";

const hami = (memory: string, more = {}) => slice(memory, { isolation: "hami", ...more });
const TEAMS = [
  { name: "vision", users: [ANN] },
  { name: "speech", users: [`@${groupOf(BOB)}`] },
];

test("a member's command runs as them, held to a slice, and other teams see only that it is taken", async () => {
  const { host, startDaemon, as, job, json } = await sharedServer("L40Sx2", { nb: hami("2GiB") }, TEAMS);
  await startDaemon();
  const script =
    'id -un; echo "$CUDA_DEVICE_MEMORY_LIMIT_0 $MINE"; test -w "$CUDA_DEVICE_MEMORY_SHARED_CACHE" && exit 7';
  expect(await as(ANN, ["run", "nb", "--", "sh", "-c", script], { env: { MINE: "kept" } }).done).toMatchObject({
    status: 7,
    stdout: `${ANN}\n2048m kept\n`,
  });
  expect(await host.list()).toEqual([]);

  const anns = job(ANN, "nb");
  await anns.isUp();
  const own = { name: "sh", kind: "process", user: ANN, team: "vision" };
  const [{ uuid }] = await host.list();
  expect([await host.list(), await json(ANN, "list")]).toMatchObject([[{ owner: own }], [{ owner: own }]]);
  expect(await json(BOB, "list")).toMatchObject([{ owner: { name: "taken", user: null, team: null } }]);
  for (const report of ["list", "top", "usage", "status"]) {
    const { status, stdout } = await as(BOB, [report, "--json"]).done;
    expect([report, status, stdout]).toEqual([report, 0, expect.not.stringMatching(/nobody|vision|"sh"/)]);
  }
  expect(await json(ANN, "usage", "--by", "user")).toMatchObject([{ name: ANN }]);
  expect((await json(ANN, "status")).teams).toMatchObject([{ name: "vision", usedMiB: 2048 }]);
  const peek = ["run", "nb", "--", "cat", host.path(`/run/vgpuctl-slices/${uuid}/cache`)];
  expect((await as(BOB, peek).done).stderr).toContain("Permission denied");
  expect((await as(BOB, ["destroy", "--force", uuid]).done).status).toBe(1);

  anns.child.kill("SIGKILL");
  await anns.end();
  await expect.poll(() => host.list(), SOON).toEqual([]);
});

test("the daemon's port shows no names to a user, and all of them to root and to a service's account", async () => {
  const { configure, startDaemon, job, fetchAs } = await sharedServer("L40S", { nb: hami("2GiB") }, TEAMS);
  const daemon = await startDaemon("--listen", "0");
  const [url] = /(?<=^Serving )\S+/m.exec(daemon.output.stderr)!;
  await job(ANN, "nb").isUp();
  for (const route of ["", "sections", "metrics", "api/status", "api/devices"]) {
    expect(fetchAs(BOB, url + route)).toMatch(/^403 .*Use: vgpuctl status/);
    for (const operator of ["root", OUTSIDER]) expect(fetchAs(operator, url + route)).toMatch(/^200 .*vision/s);
  }
  expect(fetchAs(BOB, url.replace("127.0.0.1", "localhost"))).toMatch(/^403/);
  expect(fetchAs(BOB, `${url}healthz`)).toMatch(/^200 ok/);

  // An account that is no service's stays out when it is in no team, until no team has users.
  await configure([TEAMS[1]]);
  await expect.poll(() => fetchAs("root", `${url}api/status`), SOON).not.toContain('"name": "vision"');
  expect(fetchAs(ANN, url)).toMatch(/^403/);
  await configure([]);
  await expect.poll(() => fetchAs(ANN, url), SOON).toMatch(/^200/);
});

test("whoever cannot be served is told so in one line", async () => {
  const profiles = { nb: hami("2GiB", { teams: "vision" }), shared: slice("2GiB", { isolation: "mps" }) };
  const { host, configure, startDaemon, as, json } = await sharedServer("L40S", profiles, TEAMS);
  const run = async (user: string, profile: string) => as(user, ["run", profile, "--", "echo", "ran"]).done;
  const oneLine = (status: number, text: string) => ({
    status,
    stdout: "",
    stderr: expect.stringMatching(`^.*${text}.*\n$`),
  });
  await host.ok("apply");
  expect(await run(ANN, "nb")).toEqual(oneLine(1, "needs the daemon"));
  expect(await as(ANN, ["list"]).done).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("needs the daemon"),
  });
  await startDaemon();
  expect(await run(OUTSIDER, "nb")).toEqual(oneLine(1, "is in no team"));
  expect(await json(OUTSIDER, "usage")).toMatchObject({ error: { code: "forbidden" } });
  expect(await run(BOB, "nb")).toEqual(oneLine(1, 'only for "vision"'));
  expect(await run(ANN, "shared")).toEqual(oneLine(2, "no isolation here that can hold"));
  await configure([]);
  await expect.poll(() => fs.existsSync(host.path("/run/vgpuctl.sock")), SOON).toBe(false);
  expect(await run(ANN, "nb")).toEqual(oneLine(1, "has no teams"));
});

test("requests are served in order, through a restart of the daemon, and one at its own quota holds up nobody", async () => {
  const teams = [{ ...TEAMS[0], memoryPerUser: "30GiB" }, TEAMS[1]];
  const profiles = { half: hami("20GiB"), whole: hami("40GiB") };
  const { host, startDaemon, as, job, json } = await sharedServer("L40S", profiles, teams);
  const daemon = await startDaemon();
  const first = job(ANN, "half");
  await first.isUp();
  expect(await as(ANN, ["run", "half", "--", "true"]).done).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('of the team "vision": 20 GiB of a quota of 30 GiB'),
  });
  expect((await as(ANN, ["run", "whole", "--wait", "1h", "--", "true"]).done).status).toBe(3);
  const atQuota = job(ANN, "half", "--wait", "1h");
  await atQuota.isAt(1);
  expect((await as(BOB, ["run", "half", "--", "true"]).done).status).toBe(0);
  atQuota.child.kill("SIGINT");
  await expect.poll(async () => (await host.json("status")).waiting, SOON).toEqual([]);

  const large = job(BOB, "whole", "--wait", "1h");
  await large.isAt(1);
  const small = job(BOB, "half", "--wait", "1h");
  await small.isAt(2);
  expect((await json(ANN, "status")).waiting).toMatchObject([
    { place: 1, profile: "whole", user: null },
    { place: 2, profile: "half", user: null },
  ]);
  daemon.child.kill("SIGKILL");
  await daemon.done;
  await first.end();
  await startDaemon();
  await large.isUp();
  expect(small.output.stdout).toBe("");
  await large.end();
  await small.isUp();
  await small.end();
});

test("a rootless container gets only a slice that its user's run holds, and counts toward their quota", async () => {
  const { host, startDaemon, as } = await sharedServer("L40S", { nb: hami("2GiB", { count: 2 }) }, TEAMS);
  await startDaemon();
  const engines = [ANN, BOB].map((user) => as(user, ["run", "nb", "--", "sh", "-c", "echo $0 $$; exec cat", "{cdi}"]));
  await expect.poll(() => engines.every(({ output }) => output.stdout.endsWith("\n")), SOON).toBe(true);
  const [[cdi, annsPid], [, bobsPid]] = engines.map(({ output }) => output.stdout.trim().split(" "));
  const container = host.container("lab", cdi.split("=")[1]);
  const [args] = container.hooks("createRuntime");
  async function hook(user: string, pid: string) {
    // The simulated host knows its first process under the pid of a real one.
    fs.cpSync(host.path(`/proc/${container.state.pid}`), host.path(`/proc/${pid}`), {
      recursive: true,
      verbatimSymlinks: true,
    });
    const input = JSON.stringify({ ...container.state, pid: Number(pid) });
    return (await as(user, ["hook", "container", ...args], { input }).done).stderr;
  }
  expect(await hook(BOB, annsPid)).toContain("is not yours");
  expect(await hook(BOB, bobsPid)).toContain(`it is not "${BOB}"'s`);
  expect(await hook(ANN, annsPid)).toBe("");
  for (const { child, done } of engines) await (child.stdin.end(), done);
  expect((await host.list()).flatMap(({ owner }) => owner ?? [])).toMatchObject([{ kind: "container", user: ANN }]);
  expect((await host.json("status")).teams).toMatchObject([{ usedMiB: 2048 }, { usedMiB: 0 }]);
});

test("a request that waits goes by the teams as they are now", async () => {
  const { host, configure, startDaemon, job } = await sharedServer("L40S", { nb: hami("40GiB") }, TEAMS);
  await startDaemon();
  const [uuid] = await host.ok("create", "nb");
  const anns = job(ANN, "nb", "--wait", "1h");
  await anns.isAt(1);
  const bobs = job(BOB, "nb", "--wait", "1h");
  await bobs.isAt(2);
  await configure([{ name: "renamed", users: [ANN], memory: "8GiB" }, TEAMS[1]]);
  expect(await anns.done).toMatchObject({ status: 3, stderr: expect.stringContaining('"renamed"') });
  await bobs.isAt(1);
  await host.ok("destroy", uuid);
  await bobs.isUp();
  await bobs.end();
});

test.each(["gpus", "types", "list"])("%s without root does not blame the driver for hidden slices", async (report) => {
  const { host, as } = await sharedServer("L40S", { nb: hami("2GiB") }, TEAMS);
  await host.ok("apply");
  expect(await as(ANN, [report]).done).toMatchObject({ status: 0, stderr: expect.not.stringContaining("vGPU driver") });
});

test("a waiter whose team has changed keeps its place in the queue", async () => {
  const { host, configure, startDaemon, job } = await sharedServer("L40S", { nb: hami("40GiB") }, TEAMS);
  await startDaemon();
  await host.ok("create", "nb");
  await job(ANN, "nb", "--wait", "1h").isAt(1);
  await job(BOB, "nb", "--wait", "1h").isAt(2);
  await configure([{ name: "renamed", users: [ANN] }, TEAMS[1]]);
  await expect
    .poll(async () => (await host.json("status")).waiting, SOON)
    .toMatchObject([{ team: "renamed" }, { team: "speech" }]);
});
