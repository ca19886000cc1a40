import { parseContainerState } from "../../host/containers";
import { readHead } from "../../host/files";
import { stillRuns } from "../../host/processes";
import { present } from "../../model/collections";
import { Failure } from "../../model/errors";
import { quote } from "../../model/text";
import { parseUuid } from "../../model/uuid";
import type { Hook, Platform } from "../platform";

/** Annotations can make it large. */
const MAX_STATE_BYTES = 4 * 2 ** 20;

/** A slice's CDI spec has the runtime call this. */
const hook: Hook = {
  name: "container",
  summary: "For container runtimes: hold a container to its slice before it starts, and free the slice after it stops",
  positionals: {
    phase: { arity: "one", describe: "start or stop; the container's state comes on standard input" },
    uuid: { arity: "one", describe: "The slice" },
    digest: { arity: "optional", describe: "With start: of the slice, as its CDI spec has it" },
  },
  example: ["stop 4f2a61de-7c3b-4e0a-9d55-0c1f6a2b8e47", "As the slice's CDI spec calls it"],
  mayBeRootless: true,
  translate(_files, [phase = "", typed = "", digest = ""]) {
    const uuid = parseUuid(typed);
    if (uuid === null) throw new Failure("usage", `${quote(typed)} is not a UUID.`);
    // A runtime also reports the stop of a container that was refused, so only the end of its process frees a slice.
    if (phase === "stop") return { wants: "sync" };
    if (phase !== "start") throw new Failure("usage", `The phase is start or stop, and not ${quote(phase)}.`);
    const container = parseContainerState(readHead(0, MAX_STATE_BYTES).toString());
    return { wants: "prepare-slice", uuid, digest, container };
  },
};

/** A container has its slice until its first process ends. Its lease and the slice's note each outlast the other's loss. */
export const containers: Platform = {
  kind: "container",
  hook,
  holding: ({ container }) => (container ? [container] : []),
  leaseStands: ({ process }, { files }) => stillRuns(files, present(process)),
};
