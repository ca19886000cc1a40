import fs from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import os from "node:os";
import { packageFile } from "../host/package";
import { messageOf } from "../model/errors";
import type { Listen } from "../model/listen";
import { answerOf, RESOURCES } from "./api";
import { isOurHost } from "./host-header";
import { STYLE } from "./page/style";
import type { Site } from "./site";

const HEADERS = {
  "Cache-Control": "no-store",
  "Content-Security-Policy":
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; img-src data:; " +
    "base-uri 'none'; frame-ancestors 'none'",
  "X-Content-Type-Options": "nosniff",
};

export async function answer(
  site: Site,
  listen: Listen,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const send = (type: string, body: string, status = 200): void => {
    const withCharset = type.includes("charset") ? type : `${type}; charset=utf-8`;
    response.writeHead(status, { ...HEADERS, "Content-Type": withCharset }).end(body);
  };
  const say = (status: number, line: string): void => send("text/plain", `${line}\n`, status);

  if (!isOurHost(request.headers.host, listen.host, os.hostname())) {
    return say(403, "The Host header does not name this server. Use its address, or the name that it listens on.");
  }
  if (request.method !== "GET" && request.method !== "HEAD") {
    response.setHeader("Allow", "GET, HEAD");
    return say(405, "This server only shows things.");
  }
  const [path = "", ...rest] = (request.url ?? "").split("?");
  if (path !== "/healthz" && !(await site.access.allows(request.socket)))
    return say(403, "On a server with teams, this is only for its administrators. Use: vgpuctl status");
  const query = new URLSearchParams(rest.join("?"));
  const order = query.get("sort") === "load" ? "load" : "gpu";
  const resource = RESOURCES.get(path);
  if (resource) {
    const { status, value } = await answerOf(resource, query, site);
    return send("application/json", `${JSON.stringify(value, null, 2)}\n`, status);
  }
  try {
    switch (path) {
      case "/":
        return send("text/html", (await site.page(order)).text);
      case "/sections": {
        const { markup, tag, readAt } = await site.sections(order);
        response.setHeader("ETag", tag).setHeader("Data-Age-Ms", Math.round(performance.now() - readAt));
        return request.headers["if-none-match"] === tag ? send("text/html", "", 304) : send("text/html", markup.text);
      }
      case "/metrics":
        return send(site.metrics.contentType, await site.metricsText());
      case "/healthz": {
        const healthProblem = site.healthProblem();
        return say(healthProblem === null ? 200 : 503, healthProblem ?? "ok");
      }
      case "/style.css":
        return send("text/css", STYLE);
      case "/live.js":
        return send("text/javascript", fs.readFileSync(packageFile("dist/live.js"), "utf8"));
      default:
        return say(404, `There are /, /metrics, ${[...RESOURCES.keys()].join(", ")} and /healthz.`);
    }
  } catch (error) {
    say(500, `The host cannot be read: ${messageOf(error)}`);
  }
}
