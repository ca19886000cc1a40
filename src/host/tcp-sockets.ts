import fs from "node:fs/promises";
import { errorCode } from "../model/errors";

export interface TcpSocket {
  readonly localPort: number;
  readonly remotePort: number;
  readonly uid: number;
}

const portOf = (address = ""): number => parseInt(address.slice(address.indexOf(":") + 1), 16);

async function rowsOf(table: string): Promise<string[]> {
  try {
    return (await fs.readFile(table, "latin1")).trim().split("\n").slice(1);
  } catch (error) {
    // A kernel without IPv6 has no table for it.
    if (errorCode(error) === "ENOENT") return [];
    throw error;
  }
}

/** The TCP sockets that processes in this network namespace have open. They are real, also under a root prefix. */
export async function tcpSockets(): Promise<TcpSocket[]> {
  const rows = await Promise.all(["/proc/net/tcp", "/proc/net/tcp6"].map(rowsOf));
  return rows.flat().flatMap((row) => {
    const [, local, remote, , , , , uid, , inode] = row.trim().split(/ +/);
    // The kernel lists a socket that has been closed as root's, with no inode.
    return inode === "0" ? [] : { localPort: portOf(local), remotePort: portOf(remote), uid: Number(uid) };
  });
}
