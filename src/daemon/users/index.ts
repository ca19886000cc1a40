import { isDeepStrictEqual } from "node:util";
import { hasUsers, type Team } from "../../model/team";
import type { Poll } from "../polling";
import type { Service, UserRequests } from "./requests";
import type { UserServer } from "./server";

/** The socket for users without root. It is there only while config.yaml has a team with users. */
export class UserSocket {
  private open: { readonly requests: UserRequests; readonly server: UserServer } | null = null;
  private teams: readonly Team[] = [];

  /** A `run` that is killed tells nobody, and leaves a job to do. */
  readonly poll: Poll = {
    what: "users' processes",
    everyMs: 1000,
    hasChanged: () => this.open?.requests.hasCallerDied() ?? false,
  };

  constructor(
    private readonly service: Service,
    private readonly log: (line: string) => void,
  ) {}

  async followTeams(): Promise<void> {
    const before = this.teams;
    this.teams = this.service.teams();
    if (!hasUsers(this.teams)) return this.close();
    // A request is in the team that it was admitted to. Under a name that has gone, it would have no quota.
    if (!isDeepStrictEqual(before, this.teams)) this.open?.server.cutOffWaiters();
    if (this.open) return;
    const [{ UserRequests }, { UserServer }] = await Promise.all([import("./requests"), import("./server")]);
    const requests = new UserRequests(this.service);
    const server = new UserServer(requests.admit, this.log);
    this.open = { requests, server };
    await server.listen(this.service.host.files).catch(async (error: unknown) => {
      await this.close();
      throw error;
    });
  }

  async close(): Promise<void> {
    const { open } = this;
    this.open = null;
    await open?.server.close();
  }
}
