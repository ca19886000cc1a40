#!/bin/sh
# Written by vgpuctl attach. On a node without vgpuctl, Proxmox places the VM's vGPUs itself.
status=$?
[ "$2" = pre-start ] && [ $status != 0 ] && exit $status
[ ! -x '/etc/vgpuctl/proxmox-hook' ] || '/etc/vgpuctl/proxmox-hook' "$1" "$2" "$PPID" || exit
exit $status
