/** Where the status page and the metrics are served. */
export interface Listen {
  readonly host: string;
  readonly port: number;
}

/** `9405`, which means loopback, or `HOST:PORT` or `[V6]:PORT`. Port 0 is any free one. */
export function parseListen(text: string): Listen | null {
  const [, v6, name, port] = /^(?:(?:\[([0-9a-f:.]+)\]|([\w.-]*)):)?(\d{1,5})$/i.exec(text.trim()) ?? [];
  return port === undefined || Number(port) > 65535 ? null : { host: v6 ?? (name || "127.0.0.1"), port: Number(port) };
}
