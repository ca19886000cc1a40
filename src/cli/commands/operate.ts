import type { Command } from "../command";

export const OPERATE_COMMANDS: readonly Command[] = [];
