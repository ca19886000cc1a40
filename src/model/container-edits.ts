/** The first version of CDI in which a device's name may start with a digit. */
export const OLDEST_CDI = "0.5.0";

/** Each device has a variable of its own, since a container may have several. */
export const variableOfDevice = (uuid: string): string => `VGPU_${uuid.replaceAll("-", "_").toUpperCase()}`;

export interface CdiMount {
  readonly hostPath: string;
  readonly containerPath: string;
  readonly type?: string;
  readonly options: readonly string[];
}

/** What the Container Device Interface has a runtime add to a container. */
export interface ContainerEdits {
  readonly deviceNodes?: readonly { readonly path: string }[];
  readonly env?: readonly string[];
  readonly mounts?: readonly CdiMount[];
  readonly hooks?: readonly {
    readonly hookName: string;
    readonly path: string;
    readonly args: readonly string[];
    readonly env?: readonly string[];
    readonly timeout?: number;
  }[];
}
