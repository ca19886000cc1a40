import type { Command } from "../command";

export const KUBERNETES_COMMANDS: readonly Command[] = [];
