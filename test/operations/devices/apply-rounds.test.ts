import { expect, onTestFinished, test, vi } from "vitest";
import * as executor from "../../../src/engine/execute/execute";
import { demoHost } from "../../support/sim";

test("an apply that never settles says what it has left undone, and fails", async () => {
  const host = await demoHost("T4", { p: { type: "T4-16Q", count: 2 } });
  // As under a driver that takes every change, and keeps none.
  const execute = vi.spyOn(executor, "execute").mockResolvedValue(null);
  onTestFinished(() => execute.mockRestore());
  expect(await host.vgpuctl("apply")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("Gave up after 1000 plans, with 1 step still to do"),
  });
});
