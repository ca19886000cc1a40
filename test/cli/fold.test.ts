import { expect, test } from "vitest";
import { fold } from "../../src/cli/fold";

test("text is broken between words, and a command never", () => {
  expect(fold("Put it back, or forget it: ", 14, "vgpuctl apply --prune")).toEqual([
    "Put it back,",
    "or forget it:",
    "vgpuctl apply --prune",
  ]);
  expect(fold("  a  table", 14)).toEqual(["  a  table"]);
});
