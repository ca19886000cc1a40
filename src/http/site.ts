import { hash } from "node:crypto";
import os from "node:os";
import { loadProfiles } from "../config/load";
import { type Reading, reading } from "../engine/observe/reading";
import { hostStatus } from "../findings/status";
import { CpuShare } from "../host/cpu-share";
import { Files } from "../host/files";
import { type Host, PATHS } from "../host/host";
import { messageOf } from "../model/errors";
import type { Team } from "../model/team";
import { passOverUnreadableEntries } from "../state/boot-state";
import { openDatabase } from "../state/database";
import { Access } from "./access";
import { GuestMonitor } from "./guest-monitor";
import type { Html } from "./html";
import { Metrics } from "./metrics";
import { page, type Rendering, sections } from "./page";
import type { Order } from "./page/parts";
import { SharedRead } from "./shared-read";
import { type Status, statusOf } from "./status";

/**
 * Nothing tells the daemon when a process opens a device, so an open page has the host read again after `shortestMs`.
 * With many VMs it waits so long that reading takes `share` of one core, but no longer than `longestMs`.
 */
const REFRESH = { shortestMs: 1500, share: 0.005, longestMs: 10_000 };
/** With so many, a reading costs enough for a scrape to reuse the one that an open page has just had. */
const MANY_DEVICES = 100;
/** Longer than any wait of a pass for the lock, a driver or another command. */
const STUCK_PASS_MS = 10 * 60_000;

export interface PassReport {
  /** What it logged as wrong. The page does not show these, but looks again when they change. */
  readonly troubles: readonly string[];
  readonly seconds: number;
  /** A driver or a hypervisor failed at something. */
  readonly failed: boolean;
  /** Why the pass could not be made at all. */
  readonly error: string | null;
}

/** One reading of the host, which all open pages share. */
interface Cached {
  readonly status: Status;
  /** `Site.version`, `performance.now` and this process's CPU time, when the reading began. */
  readonly version: string;
  readonly at: number;
  readonly cpu: NodeJS.CpuUsage;
  readonly renderings: Partial<Record<Order, Rendering>>;
}

/** What the daemon shows, on whichever address. It reads the host only when asked, and takes no lock. */
export class Site {
  readonly access: Access;
  readonly metrics = new Metrics();
  private readonly monitor = new GuestMonitor();
  private lastPass: Pick<PassReport, "troubles" | "error"> = { troubles: [], error: null };
  private lastPassAt = performance.now();
  private changes = 0;
  private readonly statuses = new SharedRead(() => this.counted(this.read()));
  private readonly views = new SharedRead(() => this.counted(reading(this.host, (view) => view)));
  private readonly nextSections: Partial<Record<Order, Promise<Rendering>>> = {};
  private last: Cached | null = null;
  private readonly cpuShare = new CpuShare(REFRESH);
  private refreshMs = REFRESH.shortestMs;
  /** They pass over damaged entries, as no pass may. They last, since what is known of VMs' files is kept with them. */
  private readonly statusFiles: Files;

  constructor(
    private readonly host: Host,
    teams: () => readonly Team[],
  ) {
    this.access = new Access(teams);
    this.statusFiles = new Files(host.files.root);
  }

  passFinished(pass: PassReport): void {
    this.metrics.passFinished(pass.seconds, pass.failed);
    if (pass.troubles.join() !== this.lastPass.troubles.join()) this.changed();
    this.lastPass = pass;
    this.lastPassAt = performance.now();
  }

  /** The profiles, the GPUs or the VMs may have changed. */
  changed(): void {
    this.changes++;
  }

  close(): void {
    this.monitor.close();
  }

  /** A look that makes no checks, and so runs no program. Its store is closed. */
  view(): Promise<Reading> {
    return this.views.fresh();
  }

  async status(): Promise<Status> {
    return (await this.statuses.fresh()).status;
  }

  async page(order: Order): Promise<Html> {
    const hostName = this.host.files.root === "/" ? os.hostname() : "a simulated host";
    return page(this.rendered(await this.statuses.fresh(), order), hostName);
  }

  /** The changing part of the page. Pages that ask while it is being made share it. */
  sections(order: Order): Promise<Rendering> {
    return (this.nextSections[order] ??= this.recent(this.refreshMs)
      .then((cached) => this.rendered(cached, order))
      .finally(() => delete this.nextSections[order]));
  }

  async metricsText(): Promise<string> {
    const hasMany = this.last && this.last.status.devices.length >= MANY_DEVICES;
    const { status } = await (hasMany ? this.recent(REFRESH.longestMs) : this.statuses.fresh());
    return this.metrics.text(status);
  }

  /** Why the daemon cannot do its work, if so. This asks no driver, and so always answers at once. */
  healthProblem(): string | null {
    try {
      openDatabase(this.host.files, "read").close();
    } catch (error) {
      return messageOf(error);
    }
    const isStuck = performance.now() - this.lastPassAt > STUCK_PASS_MS;
    return isStuck ? `No pass has ended for ${STUCK_PASS_MS / 60_000} minutes.` : this.lastPass.error;
  }

  /** It is cheap, and changes whenever the host is known to have changed. */
  private version(): string {
    return `${this.changes} ${this.host.files.stat(PATHS.state)?.mtimeMs}`;
  }

  private async recent(maxAgeMs: number): Promise<Cached> {
    const { last } = this;
    return last?.version === this.version() && performance.now() - last.at < maxAgeMs ? last : this.statuses.fresh();
  }

  private rendered({ status, at, cpu, renderings }: Cached, order: Order): Rendering {
    if (renderings[order]) return renderings[order];
    const markup = sections(status, order);
    this.refreshMs = this.cpuShare.gapAfter(cpu);
    return (renderings[order] = { markup, order, tag: `"${hash("sha1", markup.text, "base64url")}"`, readAt: at });
  }

  private async read(): Promise<Cached> {
    const began = { version: this.version(), at: performance.now(), cpu: process.cpuUsage() };
    const declared = await loadProfiles(this.host);
    // This also forgets the last reading's, which may have been repaired.
    passOverUnreadableEntries(this.statusFiles);
    return reading({ ...this.host, files: this.statusFiles }, async (view) => {
      const guests = await this.monitor.guests(view);
      const summary = await hostStatus(view, { declared, guests });
      const status = { ...statusOf(view, declared, this.last?.status.profileOrder ?? []), guests, summary };
      if (view.store && status.events) this.metrics.catchUp(view.store.history);
      return (this.last = { ...began, status, renderings: {} });
    });
  }

  private counted<Value>(look: Promise<Value>): Promise<Value> {
    return look.catch((error: unknown) => {
      this.metrics.statusFailed();
      throw error;
    });
  }
}
