/** Set only in a pod. It names a process that is in the host's namespaces. */
export const HOST_PID = "VGPUCTL_HOST_PID";

export const hostPid = (): string | null => process.env[HOST_PID] || null;

/**
 * Proxmox's and mdevctl's files, which say what has been promised. A pod cannot mount them: the kubelet would make each
 * folder on a node that lacks it, and an empty /etc/pve is that of a Proxmox node whose VMs cannot be read.
 */
const UNMOUNTED = /^\/(etc\/pve|run\/qemu-server|usr\/sbin\/qm|etc\/mdevctl\.d)(\/|$)/;

/** Whether a pod reaches a file only through the root of the host's process. */
export const isUnmounted = (file: string): boolean => UNMOUNTED.test(file);
