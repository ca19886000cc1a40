import type { Command } from "../command";
import { drain, undrain } from "./drain";
import { rebalance } from "./rebalance";
import { replay } from "./replay";

export const OPERATE_COMMANDS: readonly Command[] = [drain, undrain, rebalance, replay];
