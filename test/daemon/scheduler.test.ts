import { afterEach, expect, test, vi } from "vitest";
import { PassScheduler } from "../../src/daemon/scheduler";

afterEach(() => void vi.useRealTimers());

test("a burst is one pass, an event during a pass is one more, and a quiet host is still looked at", async () => {
  vi.useFakeTimers();
  let passes = 0;
  const pass = () => new Promise<number>((resolve) => void (passes++, setTimeout(() => resolve(60_000), 1000)));
  const scheduler = new PassScheduler(pass, { quietMs: 250, longestMs: 10_000 });
  const wakes = async (count: number, gapMs: number) => {
    for (let i = 0; i < count; i++) await (scheduler.wake(), vi.advanceTimersByTimeAsync(gapMs));
  };
  await wakes(129, 20);
  await vi.advanceTimersByTimeAsync(500);
  expect(passes).toBe(1);
  await wakes(3, 20);
  await vi.advanceTimersByTimeAsync(5000);
  expect(passes).toBe(2);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(passes).toBe(3);
  await wakes(120, 100);
  expect(passes).toBe(4);
});
