import path from "node:path";
import { hookFiles } from "../../host/operator-hooks";
import { groupBy } from "../../model/collections";
import { quote, shellWord, someOf } from "../../model/text";
import { isPackaged, npmCopies } from "../../setup/packaged";
import { type Manuals, piecesFor, shippedPieces, stateOfPiece, supersededFiles } from "../../setup/pieces";
import { deniedHooks } from "../../setup/selinux";
import type { Check } from "./check";

/** Only the CLI knows their text, so it is enough that they are there. */
const ANY_MANUALS: Manuals = { bash: "", zsh: "", man: "" };
const isManual = (file: string): boolean => file.startsWith("/usr/local/share/");

export const hooks: Check = async ({ host, fault, warning }) => {
  const { files, privileged } = host;
  // The check of the database says that root is needed.
  if (!privileged) return;
  const report = (found: readonly string[], problem: string, fix: string): void => {
    if (found.length === 0) return;
    const message = `${someOf(found, 2)} ${found.length > 1 ? "are" : "is"} ${problem}.`;
    (found.every(isManual) ? warning : fault)(message, fix, found.length > 1 ? {} : { subject: found.join() });
  };
  const denied = await deniedHooks(host);
  const allowed = piecesFor(files, ANY_MANUALS).filter(({ file }) => !denied.includes(file));
  const pieces = groupBy(allowed, (piece) => stateOfPiece(files, piece));
  const filesThatAre = (state: ReturnType<typeof stateOfPiece>): string[] =>
    (pieces.get(state) ?? []).map(({ file }) => file);
  const outdated = filesThatAre("outdated").filter((file) => !isManual(file));
  if (pieces.size === 1 && pieces.has("missing"))
    fault("vgpuctl's hooks are not installed, so no device is made as a VM starts.", "vgpuctl install");
  else report(filesThatAre("missing"), "missing", "vgpuctl install");
  report(outdated, "from another vgpuctl or Node, or edited", "vgpuctl install");
  for (const file of filesThatAre("foreign")) report([file], "not vgpuctl's", "Move it away, then: vgpuctl install");
  report(supersededFiles(files, ANY_MANUALS), "left from an earlier installation", "vgpuctl install");

  const shipped = isPackaged(files) ? shippedPieces(ANY_MANUALS).map(({ file }) => file) : [];
  // A minimal system tells its package manager to leave out what is under /usr/share.
  const lost = shipped.filter((file) => !file.startsWith("/usr/share/") && !files.exists(file));
  report(lost, "missing", "Reinstall the vgpuctl package.");
  for (const { folder, removal } of npmCopies(files))
    warning(`${folder} is another vgpuctl, from npm, which a shell may run in place of the package's.`, removal);

  for (const { file, isExecutable } of hookFiles(host)) {
    const fix = `Remove it, or: chmod +x ${shellWord(files.path(file))}`;
    if (!isExecutable)
      warning(`The hook ${quote(path.basename(file))} is not executable, so it is not run.`, fix, { subject: file });
  }
  return "Rules, unit and hooks are in place.";
};
