import os from "node:os";
import { requireRoot } from "../engine/engine";
import { despiteDamage, reading } from "../engine/observe/reading";
import { noteDaemonTrouble } from "../findings/checks/daemon";
import { CpuShare } from "../host/cpu-share";
import { type Host, PATHS } from "../host/host";
import { lock } from "../host/lock";
import { deliver } from "../host/operator-hooks";
import { type Config, teamsOf } from "../model/config";
import { Failure, messageOf } from "../model/errors";
import type { HostEvent } from "../model/event";
import type { Listen } from "../model/listen";
import type { Team } from "../model/team";
import { printable } from "../model/text";
import { Listener } from "./listener";
import { hostPolls, keepPolling } from "./polling";
import { reviewProfiles } from "./profiles";
import { type Pass, Reconciler } from "./reconciler";
import { PassScheduler } from "./scheduler";
import { UserSocket } from "./users";
import type { Service } from "./users/requests";
import { watchHost } from "./watch";

const TIMING = { quietMs: 250, longestMs: 10_000 };
/** Nothing fires when a VM opens or closes a device, so the host is looked at this often at most... */
const RESCAN_MS = 5000;
/** ...and so seldom that looking takes no more than this part of one core... */
const RESCAN_SHARE = 0.005;
/** ...but this often at least, since only a look finds a dead container or a dead MPS daemon. */
const LONGEST_RESCAN_MS = 60_000;
/** How long a boot waits for a GPU whose driver is not ready. */
const BOOT_PATIENCE_MS = 60_000;
const BOOT_ENDS_AFTER_S = 600;

export interface DaemonOptions {
  readonly listen: Listen | null;
  readonly verbose: boolean;
  readonly env: NodeJS.ProcessEnv;
  readonly say: (line: string) => void;
  readonly report: Service["report"];
}

const NO_PASS = { failed: true, waiting: false, dueMs: Infinity } as const;

const PRIORITY = { error: 3, warning: 4, info: 6 } as const;

function describe({ event, uuid, profile, type, gpu, owner, detail }: HostEvent): string {
  return printable([event, uuid, profile, type, gpu, owner?.name, detail].filter(Boolean).join(" "));
}

/** Keeps the host as the profiles ask, until SIGTERM or SIGINT. */
export async function runDaemon(plainHost: Host, { listen, verbose, env, say, report }: DaemonOptions): Promise<void> {
  requireRoot(plainHost);
  // The journal reads a line's priority from its start.
  const log = (level: keyof typeof PRIORITY, text: string): void =>
    text.split("\n").forEach((line) => say(env.JOURNAL_STREAM ? `<${PRIORITY[level]}>${line}` : line));
  const taken = new Failure("failed", "The daemon is running already.");
  const unlock = await lock(plainHost.files, PATHS.daemonLock, { timeoutS: 1, taken });
  const stopping = new AbortController();
  const stopped = new Promise((resolve) => stopping.signal.addEventListener("abort", resolve));
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => stopping.abort());
  const closers: (() => unknown)[] = [unlock];
  try {
    // Hooks queue up beside the passes, so that a slow one delays no device.
    let delivering = Promise.resolve();
    const announce = (events: readonly HostEvent[]): Promise<void> => {
      if (events.length === 0) return Promise.resolve();
      for (const event of events) log(event.event.endsWith("failed") ? "warning" : "info", describe(event));
      delivering = delivering
        .then(() => deliver(plainHost, events))
        .then(
          (complaints) => complaints.forEach((line) => log("warning", line)),
          (error: unknown) => log("error", messageOf(error)),
        );
      return Promise.resolve();
    };
    const host = { ...plainHost, announce };
    const configured = (): Promise<Config> => reading(despiteDamage(plainHost), ({ config }) => config);
    let config = await configured();
    const teams = (): readonly Team[] => teamsOf(config);
    const listener = new Listener(plainHost, teams, (line) => log("info", line));
    closers.unshift(() => listener.close());
    let wake = (): void => undefined;
    const service = { host, teams, report, wake: () => wake() };
    const users = new UserSocket(service, (line) => log("error", line));
    closers.unshift(() => users.close());
    const edits = { seen: 0, read: 0 };
    /** A port or a socket that cannot be had must not keep the devices from their VMs. Each pass tries again. */
    const followConfig = async (): Promise<string[]> => {
      try {
        const { seen } = edits;
        if (edits.read !== seen) config = await configured();
        edits.read = seen;
        await Promise.all([users.followTeams(), listener.listenOn(listen ?? config.listen)]);
        return [];
      } catch (error) {
        return [messageOf(error)];
      }
    };
    await (listen ? listener.listenOn(listen) : followConfig());

    const reconciler = new Reconciler(host, { setsUpGpus: true, sharedProfiles: false, editsVms: true });

    let ready = false;
    const reportReady = (): void => {
      if (ready) return;
      ready = true;
      log("info", "Ready.");
      if (!env.NOTIFY_SOCKET) return;
      // Node cannot send a Unix datagram.
      plainHost
        .run("systemd-notify", ["--ready"], { env: { NOTIFY_SOCKET: env.NOTIFY_SOCKET } })
        .catch((error: unknown) => log("error", messageOf(error)));
    };
    const booting = env.NOTIFY_SOCKET !== undefined && os.uptime() < BOOT_ENDS_AFTER_S;
    const patience = setTimeout(reportReady, BOOT_PATIENCE_MS);
    closers.unshift(() => clearTimeout(patience));

    // At boot the hypervisors wait until we are ready, so they cannot be called before that.
    const reconcile = async (): Promise<Pass> => {
      const round = await reconciler.reconcile(reviewProfiles);
      // The guests that start at boot need their mappings and nodes as they are in this boot.
      if (!ready) await round.rewriteForBoot();
      if (!(booting && round.waiting)) reportReady();
      return ready ? round.reshapeVms(stopping.signal) : round;
    };

    let said: readonly string[] = [];
    const cpuShare = new CpuShare({ share: RESCAN_SHARE, shortestMs: RESCAN_MS, longestMs: LONGEST_RESCAN_MS });
    let woken = false;
    const pass = async (): Promise<number> => {
      const [started, cpu] = [performance.now(), process.cpuUsage()];
      const wasWoken = woken;
      woken = false;
      const ofListening = await followConfig();
      const round = await reconcile().then(
        (made) => ({ ...made, error: null }),
        (error: unknown) => ({ ...NO_PASS, troubles: [messageOf(error)], error: messageOf(error) }),
      );

      const troubles = [...ofListening, ...round.troubles];
      for (const trouble of troubles.filter((text) => !said.includes(text)))
        log(round.failed ? "error" : "warning", trouble);
      said = troubles;
      if (!(booting && round.waiting)) reportReady();
      const { failed, error } = round;
      noteDaemonTrouble(plainHost, { cannotListen: ofListening[0] ?? null, passError: error });
      listener.site?.passFinished({ seconds: (performance.now() - started) / 1000, troubles, failed, error });
      if (wasWoken) listener.site?.changed();
      if (verbose) log("info", `Pass done in ${Math.round(performance.now() - started)} ms.`);
      const rescanMs = cpuShare.gapAfter(cpu);
      return Math.min(round.dueMs, ready ? rescanMs : RESCAN_MS);
    };
    const scheduler = new PassScheduler(pass, TIMING, () => plainHost.files.exists("/run/udev/queue"));
    wake = () => scheduler.wake();
    const changed = (): void => {
      woken = true;
      scheduler.wake();
    };
    const edited = (): void => {
      reconciler.resetBackoff();
      edits.seen++;
      changed();
    };
    closers.unshift(
      await watchHost(plainHost.files, {
        edited,
        changed,
        failed: (text) => log("error", text),
      }),
    );
    closers.unshift(() => scheduler.stop());
    scheduler.wake();
    const polling = keepPolling(
      [...hostPolls(host), users.poll],
      { changed, failed: (text) => log("warning", text) },
      stopping.signal,
    );
    closers.unshift(() => polling);
    process.on("SIGHUP", edited);
    await stopped;
  } finally {
    for (const close of closers) await close();
  }
}
