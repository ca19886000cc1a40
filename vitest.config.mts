import os from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The longest files go first, so that none is left running alone at the end. */
class LongFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const isLong = ({ moduleId }: TestSpecification) =>
      Number(/\/test\/(product|daemon|planner|platforms\/proxmox)\//.test(moduleId));
    return (await super.sort(files)).sort((a, b) => isLong(b) - isLong(a));
  }
}

const onSimulator = {
  globalSetup: "test/support/setup.ts",
  // Loading the source again for each file would take a quarter of the time. So no test may use vi.mock.
  isolate: false,
  setupFiles: "test/support/each-test.ts",
  hookTimeout: 120_000,
};
const slow = { fileParallelism: false, testTimeout: 900_000, hookTimeout: 1_800_000 };

export default defineConfig({
  test: {
    // More than there are cores, because many tests wait for a timer or a child.
    maxWorkers: os.availableParallelism() + 2,
    sequence: { sequencer: LongFirst },
    projects: [
      {
        test: {
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: ["test/{kills,users,kernel,control-plane,install,package,web,gpu,engines}/**"],
          ...onSimulator,
          setupFiles: [onSimulator.setupFiles, "test/support/each-unit-test.ts"],
          testTimeout: 300_000,
        },
      },
      { test: { name: "users", include: ["test/users/*.test.ts"], ...onSimulator, testTimeout: 300_000 } },
      { test: { name: "kills", include: ["test/kills/*.test.ts"], ...onSimulator, testTimeout: 900_000 } },
      {
        test: {
          name: "kernel",
          include: ["test/kernel/**/*.test.ts"],
          globalSetup: "test/kernel/setup.ts",
          ...slow,
          // Only when the emulator has failed, never for a failed assertion.
          retry: { count: 1, condition: /^lab: the VM does not answer/ },
        },
      },
      {
        test: {
          name: "kubernetes",
          include: ["test/control-plane/*.test.ts"],
          globalSetup: "test/control-plane/setup.ts",
          fileParallelism: false,
          testTimeout: 180_000,
          hookTimeout: 120_000,
        },
      },
      { test: { name: "engines", include: ["test/engines/*.test.ts"], globalSetup: "test/support/setup.ts", ...slow } },
      { test: { name: "gpu", include: ["test/gpu/*.test.ts"], globalSetup: "test/support/setup.ts", ...slow } },
      { test: { name: "install", include: ["test/install/*.test.ts"], ...slow } },
      { test: { name: "package", include: ["test/package/*.test.ts"], ...slow } },
      {
        test: {
          name: "web",
          include: ["test/web/*.test.ts"],
          globalSetup: "test/support/setup.ts",
          fileParallelism: false,
          testTimeout: 120_000,
          hookTimeout: 120_000,
        },
      },
    ],
  },
});
