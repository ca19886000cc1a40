import { hash } from "node:crypto";
import { CpuShare } from "../host/cpu-share";
import type { Html } from "./html";

/** Nothing tells the daemon when a process opens a device, so the host is looked at again after this long... */
const SHORTEST_MS = 1500;
/** ...or, with many VMs, so seldom that looking takes this part of one core... */
const LOOK_SHARE = 0.005;
/** ...but after no longer than this. */
export const LONGEST_MS = 10_000;

export interface Rendering {
  readonly markup: Html;
  /** An ETag. */
  readonly tag: string;
  /** When the look at the host began, by `performance.now`. */
  readonly lookedAt: number;
}

/** The changing part of the page, shared by all open pages. It looks at the host only when one of them asks. */
export class LiveView {
  private kept: { readonly rendering: Rendering; readonly stamp: unknown; readonly until: number } | null = null;
  private next: Promise<Rendering> | null = null;
  private readonly cpuShare = new CpuShare({ share: LOOK_SHARE, shortestMs: SHORTEST_MS, longestMs: LONGEST_MS });

  /** `stamp` is cheap, and changes whenever the host is known to have changed. */
  constructor(
    private readonly render: () => Promise<Html>,
    private readonly stamp: () => unknown,
  ) {}

  async recent(): Promise<Rendering> {
    const { kept } = this;
    if (kept && kept.stamp === this.stamp() && performance.now() < kept.until) return kept.rendering;
    return (this.next ??= this.fresh().finally(() => (this.next = null)));
  }

  async fresh(): Promise<Rendering> {
    const [stamp, lookedAt, cpu] = [this.stamp(), performance.now(), process.cpuUsage()];
    const markup = await this.render();
    const rendering = { markup, tag: `"${hash("sha1", markup.text, "base64url")}"`, lookedAt };
    this.kept = { rendering, stamp, until: performance.now() + this.cpuShare.gapAfter(cpu) };
    return rendering;
  }
}
