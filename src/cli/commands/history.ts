import { completeUuid, uuidPrefix } from "../../manager/lookup";
import { reading } from "../../manager/access";
import { unique } from "../../model/collections";
import { Failure } from "../../model/errors";
import { describeOwner } from "../../model/owner";
import { parsePeriod, type Period } from "../../model/period";
import { plural, quote } from "../../model/text";
import { HISTORY_ROWS } from "../../state/history";
import { command, JSON_FLAG, wholeNumber } from "../command";
import { caveats, formatTime } from "../report";

function periodOf(flag: string, text: string): Period {
  const period = parsePeriod(text, Date.now());
  if (period) return period;
  throw new Failure(
    "usage",
    `--${flag} takes a time such as 2026-03-17, "2026-03-17 14:30", "last tuesday" or "3h ago", not ${quote(text)}.`,
  );
}

const iso = (time: number | null): string | null => (time === null ? null : new Date(time).toISOString());

export const history = command({
  name: "history",
  summary: "Show what happened to devices, and who had one when",
  details: `The newest ${HISTORY_ROWS} events are kept. Times are local.`,
  positionals: { uuid: { arity: "optional", describe: "Only this device, which may have gone", completes: "uuid" } },
  flags: {
    at: { value: "TIME", describe: "Show the owners at this time, or during this day" },
    since: { value: "TIME", describe: "Only events from this time on" },
    limit: { value: "N", describe: "At most the newest N events (default 100, or all with --since)" },
    trace: { describe: "Print when VMs ran, as the CSV that replay reads" },
    ...JSON_FLAG,
  },
  examples: [
    ['history 4f2a --at "last tuesday"', "Who had this device that day"],
    ['history --since "2h ago"', "Everything recent"],
    ['history --trace --since "4 weeks ago" > trace.csv', "This host's own load, for replay"],
  ],
  run: (args, { host, terminal }) =>
    reading(
      host,
      async (view) => {
        const { store, snapshot } = view;
        if (!store) throw view.damage ?? new Failure("failed", "Only root can see the history. Run this with sudo.");
        const past = args.uuid === undefined ? [] : store.history.uuids(uuidPrefix(args.uuid));
        const uuid =
          args.uuid === undefined
            ? null
            : completeUuid(args.uuid, unique([...past, ...snapshot.devices.map((d) => d.uuid)]));
        const from = args.since === undefined ? 0 : periodOf("since", args.since).from;
        if (args.trace) {
          if (args.json || args.at !== undefined || args.limit !== undefined) {
            throw new Failure("usage", "--trace goes with --since, but not with --json, --at or --limit.");
          }
          const period = { from, until: Date.now() + 1 };
          const { exportTrace } = await import("../../profiles/trace-export");
          const { csv, skipped } = exportTrace(store.history.tenures({ uuid, period }), period);
          terminal.print(csv);
          if (skipped > 0) terminal.say(`Left out: ${plural(skipped, "run")} on devices that have no profile.`);
          return caveats(terminal, view);
        }
        if (args.at !== undefined) {
          const tenures = store.history.tenures({ uuid, period: periodOf("at", args.at) });
          if (args.json) {
            terminal.json(
              tenures.map(({ running, owner, since, until, ...rest }) => ({
                ...rest,
                owner: { ...owner, running },
                since: iso(since),
                until: iso(until),
              })),
            );
          } else if (tenures.length === 0) terminal.say("No owner is on record for that time.");
          else {
            await terminal.table(
              ["UUID", "OWNER", "FROM", "UNTIL"],
              tenures.map((t) => [
                t.uuid,
                describeOwner({ ...t.owner, running: t.running }),
                formatTime(t.since),
                t.until === null ? "now" : formatTime(t.until),
              ]),
            );
          }
          return caveats(terminal, view);
        }
        const limit = wholeNumber("limit", args.limit ?? String(from > 0 ? HISTORY_ROWS : 100), 1, HISTORY_ROWS);
        const events = store.history.events({ uuid, period: { from, until: Number.MAX_SAFE_INTEGER }, limit });
        if (args.json) terminal.json(events.map((event) => ({ ...event, time: iso(event.time) })));
        else if (events.length === 0) terminal.say("Nothing has happened.");
        else {
          await terminal.table(
            ["TIME", "EVENT", "UUID", "PROFILE", "GPU", "OWNER", "DETAIL"],
            events.map((e) => [
              formatTime(e.time),
              e.event,
              e.uuid,
              e.profile,
              e.gpu,
              e.owner && `${e.owner.name} (${e.owner.kind})`,
              e.detail ?? "",
            ]),
          );
        }
        return caveats(terminal, view);
      },
      { noteOwners: true },
    ),
});
