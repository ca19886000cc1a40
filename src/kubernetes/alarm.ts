/** Wakes one sleeper. Rings that come while it is awake count as one, and end its next sleep at once. */
export class Alarm {
  private rung = false;
  private wake: (() => void) | null = null;

  readonly ring = (): void => {
    this.rung = true;
    this.wake?.();
  };

  async sleep(ms: number): Promise<void> {
    const timer = setTimeout(this.ring, ms);
    if (!this.rung) await new Promise<void>((resolve) => (this.wake = resolve));
    clearTimeout(timer);
    this.rung = false;
  }
}
