import { isIP } from "node:net";

export const isLoopback = (name: string): boolean => /^(localhost|127(\.\d{1,3}){3}|::1)$/.test(name);

/**
 * Whether a Host header names this server. A web page elsewhere can point a name of its own at our address, and its
 * browser then sends that name. The port is not compared, since a tunnel changes it.
 */
export function isOurHost(header: string | undefined, listenHost: string, hostName: string): boolean {
  const [, v6, plain] = /^(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?$/.exec(header?.toLowerCase() ?? "") ?? [];
  const name = v6 ?? plain;
  if (name === undefined) return false;
  if (isLoopback(name) || name === listenHost.toLowerCase()) return true;
  return !isLoopback(listenHost) && (isIP(name) !== 0 || name === hostName.toLowerCase());
}
