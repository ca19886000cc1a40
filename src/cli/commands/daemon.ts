import { Failure } from "../../model/errors";
import { parseListen } from "../../model/listen";
import { quote } from "../../model/text";
import { command } from "../command";

export const daemon = command({
  name: "daemon",
  summary: "Keep the devices as the profiles ask, through edits, driver reloads and reboots",
  details: "install makes this a systemd service. It never prunes, and the other commands work without it.",
  flags: {
    listen: { value: "[HOST:]PORT", describe: "Serve the status page and /metrics; a bare port is on loopback" },
    verbose: { describe: "Log every pass" },
  },
  examples: [["daemon --listen 9405", "With the status page at http://127.0.0.1:9405/"]],
  async run(args, { host, terminal, env }) {
    const listen = args.listen === undefined ? null : parseListen(args.listen);
    if (args.listen !== undefined && !listen)
      throw new Failure("usage", `--listen takes a port or HOST:PORT, not ${quote(args.listen)}.`);
    await (
      await import("../../daemon")
    ).runDaemon(host, { listen, verbose: args.verbose, env, say: (line) => terminal.say(line) });
  },
});
