export interface Timing {
  /** A pass starts once events have stopped for this long. */
  readonly quietMs: number;
  /** Or this long after the first, if they never do. */
  readonly longestMs: number;
}

/** Turns bursts of wake-ups into single passes, one at a time. One that comes during a pass causes another. */
export class PassScheduler {
  private timer: NodeJS.Timeout | undefined;
  private firstWake: number | null = null;
  private running: Promise<void> | null = null;
  private stopped = false;

  /** `pass` returns how long it may be until the next. `busy` says that more events are known to be coming. */
  constructor(
    private readonly pass: () => Promise<number>,
    private readonly timing: Timing,
    private readonly busy: () => boolean = () => false,
  ) {}

  wake(): void {
    this.firstWake ??= performance.now();
    if (!this.running) this.after(Math.min(this.timing.quietMs, this.patience()));
  }

  /** Lets a pass that has begun finish. */
  async stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.timer);
    await this.running;
  }

  private patience(): number {
    return this.firstWake === null ? 0 : Math.max(0, this.firstWake + this.timing.longestMs - performance.now());
  }

  private after(ms: number): void {
    clearTimeout(this.timer);
    if (!this.stopped) this.timer = setTimeout(() => this.start(), ms);
  }

  private start(): void {
    if (this.patience() > 0 && this.busy()) return this.after(this.timing.quietMs);
    this.firstWake = null;
    this.running = this.pass().then((nextMs) => {
      this.running = null;
      this.after(this.firstWake === null ? nextMs : this.timing.quietMs);
    });
  }
}
