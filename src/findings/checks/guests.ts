import { unique } from "../../model/collections";
import { LICENSE_FIX } from "../../model/guest";
import { plural, printable, quote, someOf } from "../../model/text";
import { hasStuckDriver } from "../../operations/reports/slice-use";
import { guestViews, reportedDevices, reportOf, sampleGuests } from "../../operations/reports/top";
import type { Check } from "./check";

/** The other findings wait for this one. */
const TIMEOUT_MS = 10_000;

export const guests: Check = async ({ host, snapshot, guests: given, thorough, warning }) => {
  const devices = reportedDevices(snapshot);
  // A stuck driver is a finding of its own.
  if (devices.length === 0 || hasStuckDriver({ snapshot })) return;
  const sample = given ?? (await sampleGuests({ host, snapshot }, { timeoutMs: TIMEOUT_MS }));
  if (sample.problem !== null) {
    const wasRushed = !thorough && !given && sample.problem.includes("did not finish");
    return warning(sample.problem, wasRushed ? "Ask with more patience: vgpuctl doctor" : "nvidia-smi vgpu -q");
  }

  const unlicensed = devices.filter((device) => reportOf(sample, device).licensed === false);
  if (unlicensed.length > 0) {
    const names = unique(unlicensed.map(({ owners, uuid }) => quote(owners[0]?.name ?? uuid)));
    const who = names.length === 1 ? `${names.join()} has` : `${names.length} guests have`;
    const states = unique(unlicensed.map((device) => printable(reportOf(sample, device).license ?? "")));
    const message = `${who} no licence, which makes a guest very slow. The status is: ${someOf(states.sort())}`;
    warning(message, LICENSE_FIX, { devices: unlicensed });
  }
  const views = guestViews(devices, sample);
  const licensed = views.filter((guest) => guest.licensed).length;
  const untold = licensed < views.length ? `, and ${views.length - licensed} whose licence is unknown` : "";
  return `${plural(licensed, "licensed vGPU")} running${untold}.`;
};
