import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { peerOf } from "../../host/libc";
import { Failure, messageOf } from "../../model/errors";
import { Allowances, LIMITS } from "./limits";
import { parseRequest, type Reply, type Request } from "./protocol";

export interface Connection {
  readonly pid: number;
  readonly uid: number;
  /** The client has gone, or is to ask again. */
  readonly signal: AbortSignal;
  readonly tellPlace: (place: number) => void;
}

/** Returns the function that answers a caller's request. It throws for a caller who may ask nothing. */
export type Admit = (connection: Connection) => Promise<(request: Request) => Promise<unknown>>;

/** A request that ends with this gets no reply, so its client asks again, and keeps its place in the queue. */
export const ASK_AGAIN = new Failure("failed", "The request was cut off.");

function firstLine(socket: net.Socket): Promise<string> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    const end = (outcome: string | Failure): void => {
      clearTimeout(timer);
      // It goes on reading, since only that shows when the client has gone.
      socket.off("data", onData).resume();
      if (outcome instanceof Failure) reject(outcome);
      else resolve(outcome);
    };
    const onData = (chunk: Buffer): void => {
      const at = chunk.indexOf("\n");
      chunks.push(at < 0 ? chunk : chunk.subarray(0, at));
      if (socket.bytesRead > LIMITS.requestBytes)
        end(new Failure("usage", `A request has at most ${LIMITS.requestBytes} bytes.`));
      else if (at >= 0) end(Buffer.concat(chunks).toString());
    };
    const late = new Failure("usage", `No whole request came within ${LIMITS.patienceMs / 1000} s.`);
    const timer = setTimeout(end, LIMITS.patienceMs, late);
    socket.on("data", onData).once("close", () => end(late));
  });
}

/** The daemon's socket, which anyone may reach. It bounds what each user can make it hold. */
export class UserServer {
  private readonly allowances = new Allowances();
  private readonly open = new Map<net.Socket, { readonly ending: AbortController; readonly done: Promise<void> }>();
  private readonly server = net.createServer((socket) => this.accept(socket));

  constructor(
    private readonly admit: Admit,
    private readonly log: (line: string) => void,
  ) {}

  /** Call it with the daemon's lock held: it replaces the socket that a killed daemon has left. */
  async listen(files: Files): Promise<void> {
    files.remove(PATHS.socket);
    this.server.maxConnections = LIMITS.connections;
    await once(this.server.listen(files.path(PATHS.socket)), "listening");
    this.server.on("error", (error) => this.log(messageOf(error)));
    fs.chmodSync(files.path(PATHS.socket), 0o666);
  }

  /** Those who wait for room are cut off, and are admitted anew when they ask again. */
  cutOffWaiters(): void {
    for (const { ending } of this.open.values()) ending.abort(ASK_AGAIN);
  }

  /** Steps that have begun are finished. Those who wait are cut off, and ask the next daemon again. */
  async close(): Promise<void> {
    this.server.close();
    await Promise.all(
      [...this.open].map(async ([socket, { ending, done }]) => {
        ending.abort(ASK_AGAIN);
        if (socket.listenerCount("data") > 0) socket.destroy();
        await done;
        socket.destroySoon();
      }),
    );
  }

  private accept(socket: net.Socket): void {
    const ending = new AbortController();
    socket.on("error", () => undefined);
    socket.on("close", () => {
      ending.abort(new Failure("failed", "The client has gone."));
      this.open.delete(socket);
    });
    this.open.set(socket, { ending, done: this.serve(socket, ending.signal) });
  }

  private async serve(socket: net.Socket, signal: AbortSignal): Promise<void> {
    const send = (reply: Reply): unknown => socket.write(`${JSON.stringify(reply)}\n`);
    let giveBack: (() => void) | undefined;
    try {
      const peer = peerOf(socket);
      giveBack = this.allowances.take(peer.uid);
      const line = await firstLine(socket);
      const answer = await this.admit({ ...peer, signal, tellPlace: (place) => void send({ place }) });
      send({ result: (await answer(parseRequest(line))) ?? null });
    } catch (error) {
      if (!(error instanceof Failure)) this.log(`A user's request has failed: ${messageOf(error)}`);
      const { reason, message } =
        error instanceof Failure ? error : new Failure("failed", "The daemon has failed. Root can see why in its log.");
      if (error !== ASK_AGAIN) send({ failure: { reason, message } });
    }
    // One who is past a limit is not waited for.
    if (!giveBack) return socket.destroySoon();
    setTimeout(() => socket.destroy(), LIMITS.patienceMs).unref();
    if (socket.closed) giveBack();
    else socket.end().once("close", giveBack);
  }
}
