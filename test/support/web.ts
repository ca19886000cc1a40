import http from "node:http";
import { expect, onTestFinished } from "vitest";
import { serve, Site } from "../../src/http";
import type { SimRig } from "./sim";

export async function served(host: SimRig, port = 0) {
  const site = new Site(await host.host(), () => []);
  onTestFinished(() => site.close());
  const server = await serve(site, { host: "127.0.0.1", port });
  onTestFinished(() => server.close());
  return { ...server, site };
}

/** The real daemon, once it is ready. `url` is the newest address that it has logged. */
export async function daemonOf(host: SimRig, flags = ["--listen", "0"]) {
  const { child, output, done } = host.spawn(["daemon", ...flags]);
  const logs = (text: string) => expect.poll(() => output.stderr, { timeout: 40_000 }).toContain(text);
  await logs("Ready.");
  return {
    child,
    done,
    logs,
    get url() {
      return output.stderr.match(/(?<=^Serving )\S+/gm)!.at(-1)!;
    },
  };
}

export const passOf = (seconds: number, failed: boolean, error: string | null = null) => ({
  seconds,
  failed,
  error,
  troubles: [],
});

/** fetch() would not send a Host header of our choosing. */
export function request(url: string, options: http.RequestOptions = {}) {
  return new Promise<{ status: number; body: string }>((resolve, reject) => {
    const sent = http.request(url, { agent: false, ...options }, async (response) => {
      resolve({ status: response.statusCode!, body: (await response.setEncoding("utf8").toArray()).join("") });
    });
    sent.on("error", reject).end();
  });
}

export const HOSTILE_NAMES = ["<script>alert(1)<", '"><img src=x onerror=alert(1)>', "=cmd()", 'a\\"} 1'];
