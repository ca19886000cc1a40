import { HOOK_COMMANDS } from "./cli/commands/hook";
import { stopOptimizing } from "./host/optimizer";
import { main } from "./main";

// A VM waits for its hook, so the hooks have a bundle without the other commands.
const hook = process.argv[process.argv.indexOf("hook") + 1];
if (hook === "qemu" || hook === "proxmox" || hook === "follow-up") stopOptimizing();
void main(HOOK_COMMANDS);
