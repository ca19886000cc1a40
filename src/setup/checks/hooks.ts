import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { quote, shellWord } from "../../model/text";
import { isPackaged, npmCopies } from "../packaged";
import { type Manuals, piecesFor, shippedPieces, stateOfPiece, supersededFiles } from "../pieces";
import { type Check, type Fault, fault, orElse, warning } from "./check";

const levelFor = (file: string): typeof fault => (file.startsWith("/usr/local/share") ? warning : fault);

function packageFaults(files: Files, manuals: Manuals): Fault[] {
  if (!isPackaged(files)) return [];
  // A minimal system tells its package manager to leave out what is under /usr/share.
  const needed = shippedPieces(manuals).filter(({ file }) => !file.startsWith("/usr/share/"));
  return [
    ...needed
      .filter(({ file }) => !files.exists(file))
      .map(({ file }) => fault(`${file} is missing.`, "Reinstall the vgpuctl package.")),
    ...npmCopies(files).map(({ folder, removal }) =>
      warning(`${folder} is another vgpuctl, from npm, which a shell may run in place of the package's.`, removal),
    ),
  ];
}

export const hooks: Check = ({ host }, manuals) => {
  if (!host.privileged) return [warning("Only root can see libvirt's hooks.", "sudo vgpuctl doctor")];
  const stale = piecesFor(host.files, manuals).flatMap((piece) => {
    const state = stateOfPiece(host.files, piece);
    const says = {
      missing: "is missing",
      outdated: "is from another vgpuctl or Node, or was edited",
      foreign: "is not vgpuctl's",
    };
    return state === "current"
      ? []
      : levelFor(piece.file)(
          `${piece.file} ${says[state]}.`,
          state === "foreign" ? "Move it away, then: vgpuctl install" : "vgpuctl install",
        );
  });
  const idle = host.files
    .list(PATHS.hooks)
    .filter((name) => !((host.files.stat(`${PATHS.hooks}/${name}`)?.mode ?? 0) & 0o111));
  return orElse(
    [
      ...stale,
      ...supersededFiles(host.files, manuals).map((file) =>
        levelFor(file)(`${file} is left from an earlier installation.`, "vgpuctl install"),
      ),
      ...packageFaults(host.files, manuals),
      ...idle.map((name) =>
        warning(
          `The hook ${quote(name)} is not executable, so it is not run.`,
          `Remove it, or: chmod +x ${shellWord(host.files.path(`${PATHS.hooks}/${name}`))}`,
        ),
      ),
    ],
    "Rules, unit and hooks are in place.",
  );
};
