import type { Socket } from "node:net";
import { accountOfUid } from "../host/accounts";
import { tcpSockets } from "../host/tcp-sockets";
import { hasUsers, type Team, teamOfUser } from "../model/team";
import { isLoopback } from "./host-header";
import { SharedRead } from "./shared-read";

/** Their members can become root, or can read the daemon's log, which has the same names. */
const ADMIN_GROUPS = ["adm", "sudo", "wheel"];
/** Below it are the accounts of services, such as Prometheus or a reverse proxy. */
const UID_MIN = 1000;

async function isOperator(uid: number, teams: readonly Team[]): Promise<boolean> {
  if (uid === 0) return true;
  const account = await accountOfUid(uid);
  if (account?.groups.some((group) => ADMIN_GROUPS.includes(group))) return true;
  return uid < UID_MIN && !(account && teamOfUser(teams, account.user, account.groups));
}

/** Where teams have users, the port must not show them the names that the daemon's socket keeps from them. */
export class Access {
  private readonly sockets = new SharedRead(tcpSockets);
  private readonly peers = new WeakMap<Socket, number[]>();

  constructor(private readonly teams: () => readonly Team[]) {}

  async allows(socket: Socket): Promise<boolean> {
    if (!hasUsers(this.teams())) return true;
    const { localAddress = "127.0.0.1", localPort, remotePort } = socket;
    const uids =
      this.peers.get(socket) ??
      (await this.sockets.fresh())
        .filter((other) => other.localPort === remotePort && other.remotePort === localPort)
        .map(({ uid }) => uid);
    // The other end is on another machine, which the operator has let in by listening on its network.
    if (uids.length === 0) return !isLoopback(localAddress.replace(/^::ffff:/, ""));
    this.peers.set(socket, uids);
    return (await Promise.all(uids.map((uid) => isOperator(uid, this.teams())))).every(Boolean);
  }
}
