import type { Files } from "../../host/files";
import { PATHS } from "../../host/host";
import { MARK } from "../../host/package";
import { PCI_DEVICES } from "../../host/pci";
import { shellLine, shellQuoted } from "../../model/text";
import type { Installation } from "../hypervisor";
import { NAMESPACE, RUN_NAMESPACE } from "./domain";

export const HOOK_FILE = "/etc/libvirt/hooks/qemu.d/vgpuctl";
export const VIRSH = "/usr/bin/virsh";

const hookScript = (self: readonly string[], files: Files): string => `#!/bin/sh
# ${MARK}. libvirt runs this for every VM, so one without a vGPU is let through before Node is started.
case $2 in
  prepare | started | release | restore | migrate) ;;
  *) exit 0 ;; # above all reconnect, where a failure kills the running VM
esac
xml=$(cat)
names_a_gpu() {
  x='\\([0-9a-f]*\\)'
  for address in $(printf '%s\\n' "$xml" | tr '<\\n' '\\n ' |
    sed -n "s/^address domain=.0x$x. bus=.0x$x. slot=.0x$x. function=.0x$x.*/\\1:\\2:\\3.\\4/p"); do
    read -r class 2>/dev/null <${shellQuoted(files.path(PCI_DEVICES))}"/$address/class" || continue
    case $class in 0x03* | 0x12*) return 0 ;; esac
  done
  return 1
}
case $xml in
*${NAMESPACE}*) ours=yes ;;
*type=?mdev?* | *sysfsdev* | *vfio-pci*host*[0-9a-f]:[0-9a-f][0-9a-f].[0-7]*) ours=no ;;
*"<hostdev"*) names_a_gpu && ours=no || exit 0 ;;
*) exit 0 ;;
esac
# AppArmor lets libvirt's hooks run only the programs in the usual folders, so one of those starts our Node.
run() { timeout -k 5 150 ${shellLine(self)} hook qemu -- "$@"; }
note=${shellQuoted(files.path(PATHS.runFolder))}/starting-$1.run
set_note() {
  { read -r domain && read -r element; } <"$note" && rm "$note" &&
    timeout 180 ${shellQuoted(files.path(VIRSH))} --connect qemu:///system metadata --live \\
      --uri ${RUN_NAMESPACE} --key vgpuctl --set "$element" --domain "$domain"
}
# Node is started again only where the note that prepare has left will not do, and no daemon runs.
follow_up() {
  set_note && noted=yes || noted=no
  touch ${shellQuoted(files.path(PATHS.wake))}
  [ $noted = no ] && flock -sn ${shellQuoted(files.path(PATHS.daemonLock))} true && env ${shellLine(self)} hook jobs
}
case $2:$ours in
  started:yes) # the work after a start calls libvirt, which waits for this script
    (exec </dev/null >/dev/null 2>&1 && follow_up) &
    exit 0 ;;
  started:no) exit 0 ;;
  restore:yes | migrate:yes)
    printf '%s\\n' "$xml" | run "$@"
    exit ;;
esac
said=$(printf '%s\\n' "$xml" | run "$@")
status=$?
[ "$2:$ours" = prepare:yes ] && printf '%s\\n' "$said" 2>/dev/null >"$note"
[ "$2" = release ] && [ -e "$note" ] && rm -f "$note" # a start that failed or resumed a guest has left it
case $2:$ours:$status in
  prepare:yes:* | prepare:no:[34]) exit $status ;;
esac
exit 0
`;

export const installation: Installation = {
  // libvirt may be installed later, and must then find the hook.
  isWanted: () => true,
  hookFile: HOOK_FILE,
  hookScript,
  dropIns: {},
  units: {
    after: [],
    before: ["libvirtd.service", "virtqemud.service", "libvirt-guests.service"],
    reload: ["libvirtd.service", "virtqemud.service"],
  },
  writes: [],
};
