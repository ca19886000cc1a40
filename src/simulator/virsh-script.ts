import { RUNNING } from "../platforms/libvirt/domain-files";
import { VIRSH } from "../platforms/libvirt/installation";
import type { Tree } from "./tree";

// The hook's script cannot reach the simulated virsh, which lives in our own process.
const SCRIPT = `#!/bin/sh
# Stands in for: virsh metadata --live --uri URI --key KEY --set XML --domain UUID
while [ $# != 0 ]; do
  case $1 in --uri) uri=$2 ;; --key) key=$2 ;; --set) xml=$2 ;; --domain) domain=$2 ;; esac
  shift
done
status=$(grep -lF "<uuid>$domain<" "\${0%${VIRSH}}${RUNNING}"/*.xml) || exit 1
element=$(printf %s "$xml" | sed "s|<\\(/\\?\\)|<\\1$key:|g; s| | xmlns:$key=\\"$uri\\" |; s|[&\\\\|]|\\\\&|g")
sed -i "s|</metadata>|$element&|" "$status"
`;

export function installVirsh(tree: Tree): void {
  tree.save(VIRSH, SCRIPT, 0o755);
}
