import { stringify } from "yaml";
import { PATHS } from "../host/host";
import { HOST_PID } from "../host/pod-paths";
import { DEFINED, RUNNING, SAVED } from "../platforms/libvirt/domain-files";
import type { Profile } from "../model/profile";
import { SLICE_FOLDERS } from "../schemes/slices/folders";
import { className, DRIVER, labelFor } from "./names";
import { INVENTORY, RESOURCE_API } from "./objects";

export interface Deployment {
  readonly namespace: string;
  readonly image: string;
  readonly kubeletDir: string;
  readonly profiles: readonly Profile[];
  /** The text of each profile file, by its name. */
  readonly files: ReadonlyMap<string, string>;
}

const AGENT = "vgpuctl-agent";
const PROFILES = "vgpuctl-profiles";
const RBAC = "rbac.authorization.k8s.io";
const GROUP = "resource.k8s.io";
const labels = { "app.kubernetes.io/name": "vgpuctl" };

const object = (apiVersion: string, kind: string, metadata: object, rest: object = {}): object => ({
  apiVersion,
  kind,
  metadata: { labels, ...metadata },
  ...rest,
});

function deviceClass({ name: profile }: Profile): object {
  const name = className(profile);
  const expression = `device.driver == "${DRIVER}" && device.attributes["${DRIVER}"].class == "${name}"`;
  const metadata = { name, annotations: { [`${DRIVER}/profile`]: profile } };
  return object(RESOURCE_API, "DeviceClass", metadata, { spec: { selectors: [{ cel: { expression } }] } });
}

function inventoryDefinition(): object {
  const { group, version, plural, kind } = INVENTORY;
  const spec = { type: "object", properties: { packed: { type: "string" } } };
  const schema = { openAPIV3Schema: { type: "object", properties: { spec } } };
  const versions = [{ name: version, served: true, storage: true, schema }];
  const definition = { spec: { group, scope: "Cluster", names: { plural, kind }, versions } };
  return object("apiextensions.k8s.io/v1", "CustomResourceDefinition", { name: `${plural}.${group}` }, definition);
}

/** For `list --cluster`. It is bound to nobody, and is no part of the standard role `view`. */
function viewerRole(): object {
  const rules = [
    { apiGroups: [GROUP], resources: ["resourceslices"], verbs: ["list"] },
    { apiGroups: [INVENTORY.group], resources: [INVENTORY.plural], verbs: ["list"] },
  ];
  return object(`${RBAC}/v1`, "ClusterRole", { name: "vgpuctl-viewer" }, { rules });
}

function permissions(namespace: string): object[] {
  const rules = [
    { apiGroups: [GROUP], resources: ["resourceslices"], verbs: ["list", "watch", "create", "update", "delete"] },
    { apiGroups: [GROUP], resources: ["resourceclaims"], verbs: ["get", "list", "watch"] },
    { apiGroups: [INVENTORY.group], resources: [INVENTORY.plural], verbs: ["list", "watch", "create", "patch"] },
    { apiGroups: [""], resources: ["nodes"], verbs: ["get"] },
  ];
  const binding = {
    roleRef: { apiGroup: RBAC, kind: "ClusterRole", name: AGENT },
    subjects: [{ kind: "ServiceAccount", name: AGENT, namespace }],
  };
  return [
    object("v1", "ServiceAccount", { name: AGENT, namespace }),
    object(`${RBAC}/v1`, "ClusterRole", { name: AGENT }, { rules }),
    object(`${RBAC}/v1`, "ClusterRoleBinding", { name: AGENT }, binding),
  ];
}

/** RBAC cannot say "only its own objects". A pod's token names its node; one that was made by hand may name none. */
function ownObjectsOnly(namespace: string): object[] {
  const api = "admissionregistration.k8s.io/v1";
  const operations = ["CREATE", "UPDATE", "DELETE"];
  const spec = {
    matchConstraints: {
      resourceRules: [
        { apiGroups: [GROUP], apiVersions: ["v1"], operations, resources: ["resourceslices"] },
        { apiGroups: [INVENTORY.group], apiVersions: ["*"], operations, resources: [INVENTORY.plural] },
      ],
    },
    matchConditions: [
      { name: "agent", expression: `request.userInfo.username == "system:serviceaccount:${namespace}:${AGENT}"` },
    ],
    variables: [
      { name: "isSlice", expression: `request.resource.group == "${GROUP}"` },
      { name: "slice", expression: "(object == null ? oldObject : object).spec" },
      { name: "nodes", expression: 'request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])' },
    ],
    validations: [
      {
        expression: `!variables.isSlice || variables.slice.driver == "${DRIVER}" && variables.nodes.all(node, node == variables.slice.?nodeName.orValue(""))`,
        message: "a vgpuctl agent may change only the vgpuctl slices of its own node",
        reason: "Forbidden",
      },
      {
        expression: "variables.isSlice || variables.nodes.all(node, node == request.name)",
        message: "a vgpuctl agent may change only the inventory of its own node",
        reason: "Forbidden",
      },
    ],
  };
  const binding = { spec: { policyName: AGENT, validationActions: ["Deny"] } };
  return [
    object(api, "ValidatingAdmissionPolicy", { name: AGENT }, { spec }),
    object(api, "ValidatingAdmissionPolicyBinding", { name: AGENT }, binding),
  ];
}

function daemonSet({ namespace, image, kubeletDir }: Deployment): object {
  // At the host's own paths, so that the agent shares the lock and the records with the host's vgpuctl.
  const shared = Object.entries({
    sys: "/sys",
    vfio: "/dev/vfio",
    config: "/etc/vgpuctl",
    state: PATHS.stateFolder,
    run: PATHS.runFolder,
    slices: SLICE_FOLDERS,
    cdi: PATHS.cdiFolder,
    plugins: `${kubeletDir}/plugins/${DRIVER}`,
    registry: `${kubeletDir}/plugins_registry`,
  }).map(([name, path]) => ({ name, path, readOnly: false }));
  const read = Object.entries({ "libvirt-defined": DEFINED, "libvirt-running": RUNNING, "libvirt-saved": SAVED });
  const mounts = [...shared, ...read.map(([name, path]) => ({ name, path, readOnly: true }))];
  const container = {
    name: "agent",
    image,
    // Kubernetes expands $(NAME) in arguments, and takes $$ for a dollar.
    args: ["kubernetes", "agent", "--node-name", "$(NODE_NAME)", "--kubelet-dir", kubeletDir.split("$").join("$$")],
    env: [
      { name: "NODE_NAME", valueFrom: { fieldRef: { fieldPath: "spec.nodeName" } } },
      { name: HOST_PID, value: "1" },
    ],
    securityContext: { privileged: true, readOnlyRootFilesystem: true },
    resources: { requests: { cpu: "10m", memory: "128Mi" } },
    volumeMounts: [
      ...mounts.map(({ name, path, readOnly }) => ({ name, mountPath: path, ...(readOnly && { readOnly }) })),
      { name: "profiles", mountPath: PATHS.profiles, readOnly: true },
    ],
  };
  const pod = {
    serviceAccountName: AGENT,
    priorityClassName: "system-node-critical",
    nodeSelector: { [`${DRIVER}/agent`]: "true" },
    tolerations: [{ operator: "Exists", effect: "NoSchedule" }],
    // To see which processes hold a device, and to reach the host's own NVIDIA programs.
    hostPID: true,
    containers: [container],
    volumes: [
      ...mounts.map(({ name, path }) => ({ name, hostPath: { path, type: "DirectoryOrCreate" } })),
      { name: "profiles", configMap: { name: PROFILES } },
    ],
  };
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  return object("apps/v1", "DaemonSet", { name: AGENT, namespace }, { spec });
}

export function manifestsOf(deployment: Deployment): object[] {
  const { namespace, profiles, files } = deployment;
  const data = Object.fromEntries(
    [...files].map(([name, text]) => [
      /^\w[\w.-]{0,240}\.ya?ml$/.test(name) ? name : `${labelFor(name, 63)}.yaml`,
      text,
    ]),
  );
  return [
    object("v1", "Namespace", { name: namespace, labels: { "pod-security.kubernetes.io/enforce": "privileged" } }),
    inventoryDefinition(),
    viewerRole(),
    ...permissions(namespace),
    ...ownObjectsOnly(namespace),
    object("v1", "ConfigMap", { name: PROFILES, namespace }, { data }),
    daemonSet(deployment),
    ...profiles.map(deviceClass),
  ];
}

/** kubectl reads YAML 1.1, in which a bare `no` or `on` is not text. */
export function asYaml(objects: readonly object[]): string {
  const options = { version: "1.1", aliasDuplicateObjects: false, lineWidth: 0 } as const;
  return objects
    .map((each) => stringify(each, options))
    .join("---\n")
    .slice(0, -1);
}
