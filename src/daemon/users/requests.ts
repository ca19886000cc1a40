import { Engine } from "../../engine/engine";
import { Refusal } from "../../engine/refusals";
import { accountOfUid } from "../../host/accounts";
import type { Host } from "../../host/host";
import { cgroupOf } from "../../host/process-tree";
import { isAlive, now, ownProcess, THIS_MACHINE } from "../../host/processes";
import { userSliceOf } from "../../host/scopes";
import { Failure } from "../../model/errors";
import { type Account, type Team, teamOfUser } from "../../model/team";
import { quote } from "../../model/text";
import { startInspected } from "../../operations/devices/containers";
import { type Caller, finishRun, handOut, prepareRun, standInIdOf, startRun } from "../../operations/devices/run";
import { leaveQueue } from "../../operations/devices/wait";
import { answerHook } from "../../operations/hooks";
import type { Report, Request } from "./protocol";
import { type Admit, ASK_AGAIN, type Connection } from "./server";

export interface Service {
  readonly host: Host;
  /** Those of the last valid config.yaml. */
  teams(): readonly Team[];
  /** Runs a command that only reads, as it would look to one user. */
  report(this: void, request: Request & { wants: "report" }, viewer: Required<Account>): Promise<Report>;
  /** Has the daemon look at the host, and run its jobs. */
  wake(): void;
}

/** A refusal's rows and advice name other teams' work, and are for root. */
function forUser(error: unknown): unknown {
  if (!(error instanceof Refusal) || error.reason !== "noRoom") return error;
  const { message, hint, isForAnyone } = error.unmetRequest;
  return new Failure(
    "noRoom",
    `${message}.\n${isForAnyone ? hint : "Wait for it with --wait TIME. See: vgpuctl status"}`,
  );
}

/** What the daemon does for the members of teams. It runs no command of theirs, and opens no path that they name. */
export class UserRequests {
  /** The processes that are between the steps of a `run`. If one is killed, it leaves a job to do. */
  private readonly callers = new Set<string>();

  constructor(private readonly service: Service) {}

  readonly admit: Admit = async (connection) => {
    const { pid, uid } = connection;
    const process = ownProcess(pid, now(this.service.host.files).bootId);
    const found = await accountOfUid(uid);
    const team = found && teamOfUser(this.service.teams(), found.user, found.groups);
    if (!found || !team)
      throw new Failure(
        "forbidden",
        `${found ? quote(found.user) : `The user ${uid}`} is in no team. Ask root to add you in config.yaml.`,
      );
    if (!process)
      throw new Failure("forbidden", "The process that connected has ended, or is in another pid namespace.");
    const caller = { process: { ...process, uid }, user: found.user, team: team.name };
    return (request) =>
      this.answer(request, caller, connection).catch((error: unknown) => {
        throw forUser(error);
      });
  };

  /** Whether a process has been killed between the steps of its `run` since this was last asked. */
  hasCallerDied(): boolean {
    if (this.callers.size === 0) return false;
    const { bootId } = now(this.service.host.files);
    const dead = [...this.callers].filter((id) => !isAlive(id, bootId));
    for (const id of dead) this.callers.delete(id);
    return dead.length > 0;
  }

  private async answer(request: Request, caller: Required<Caller>, connection: Connection): Promise<unknown> {
    const { host } = this.service;
    const { user, team } = caller;
    const engine = Engine.real(host);
    switch (request.wants) {
      case "report":
        return this.service.report(request, { user, team });
      case "try-run":
        return void (await prepareRun(Engine.dryRun(host), { ...request, kind: "process" }, caller, { waitMs: 0 }));
      case "prepare-run": {
        const { signal, tellPlace } = connection;
        const asked = { ...request, kind: "process" };
        this.callers.add(caller.process.id);
        try {
          const devices = await prepareRun(engine, asked, caller, { ...request, signal, onPlace: tellPlace });
          return await handOut(host, devices, asked, caller);
        } catch (error) {
          if (error === signal.reason && error !== ASK_AGAIN) await leaveQueue(engine, { id: standInIdOf(caller) });
          throw error;
        }
      }
      case "start-run":
        return startRun(engine, caller, request.pid, request.hold);
      case "finish-run": {
        const refusals = await finishRun(engine, caller, request.since);
        this.callers.delete(caller.process.id);
        if (engine.jobsLeft().length > 0) this.service.wake();
        return refusals;
      }
      case "start-container":
        requireOwnProcess(request.container.pid, caller);
        return startInspected(engine, { ...request, user });
      case "stop-container":
        return answerHook(engine, { wants: "sync" }, () => undefined);
    }
  }
}

/** A container's first process may have one of its user's subordinate ids, and is then known by its cgroup. */
function requireOwnProcess(pid: number, { process: { uid } }: Caller): void {
  const isInSlice = cgroupOf(THIS_MACHINE, pid)?.startsWith(`${userSliceOf(uid)}/`);
  if (ownProcess(pid, "")?.uid !== uid && !isInSlice)
    throw new Failure("forbidden", `The process ${pid} is not yours.`);
}
