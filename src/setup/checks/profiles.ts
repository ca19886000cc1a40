import { loadProfiles } from "../../config/load";
import { formatProblem } from "../../model/profile";
import { plural } from "../../model/text";
import { hostProblems } from "../../planner/unknown-types";
import { type Check, fault, orElse } from "./check";

export const profiles: Check = async ({ host, snapshot, configProblems }) => {
  const set = await loadProfiles(host);
  const problems = [...configProblems, ...set.problems, ...hostProblems(set.profiles, snapshot).values()];
  return orElse(
    problems.map((problem) => fault(formatProblem(problem), "Fix it; nothing is removed until then.")),
    `${plural(set.profiles.length, "valid profile")}.`,
  );
};
