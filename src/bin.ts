import type { Command } from "./cli/command";
import { HOOK_COMMANDS } from "./cli/commands/hook";
import { main } from "./main";

/** A VM waits for its hook, which therefore does not load the other commands. */
async function commandsFor([first, , afterRoot]: readonly string[]): Promise<readonly Command[]> {
  const isHook = (first === "--root" ? afterRoot : first) === "hook";
  return isHook ? HOOK_COMMANDS : (await import("./cli/commands")).COMMANDS;
}

void commandsFor(process.argv.slice(2)).then(main);
