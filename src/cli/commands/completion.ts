import { command } from "../command";
import { COMPLETION_SCRIPTS } from "../completion-scripts";

export const completion = command({
  name: "completion",
  summary: "Print a script that completes commands, UUIDs, profiles, GPUs and types",
  positionals: {
    shell: { arity: "optional", describe: "bash or zsh; by default, your shell", choices: ["bash", "zsh"] },
  },
  examples: [["completion bash >> ~/.bashrc", "Complete in every new shell"]],
  run({ shell }, { terminal, env }) {
    terminal.print(COMPLETION_SCRIPTS[(shell ?? env.SHELL)?.endsWith("zsh") ? "zsh" : "bash"]);
    return Promise.resolve();
  },
});
