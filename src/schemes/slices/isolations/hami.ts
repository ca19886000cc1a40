import fs from "node:fs";
import type { Files } from "../../../host/files";
import type { Host } from "../../../host/host";
import { statOnHost } from "../../../host/pod";
import { complaint } from "../../../host/programs";
import { present } from "../../../model/collections";
import { hamiLibraryOf } from "../../../model/config";
import { Failure } from "../../../model/errors";
import { printable } from "../../../model/text";
import { folderOf, makeClosedFolder } from "../folders";
import { type Slice, SliceNotes } from "../notes";
import { bindMount, type Isolator } from "./isolator";

const LIBRARY_INSIDE = "/usr/local/vgpu/libvgpu.so";

/** HAMi-core's default. A process whose environment has been emptied still finds the limit there. */
const CACHE_INSIDE = "/tmp/cudevshr.cache";
const CACHE_VARIABLE = "CUDA_DEVICE_MEMORY_SHARED_CACHE";

const cacheOf = (files: Files, { uuid }: Slice): string => `${folderOf(files, uuid)}/cache`;
const preloadOf = (files: Files, { uuid }: Slice): string => `${folderOf(files, uuid)}/ld.so.preload`;

const libraryOf = (files: Files): string => present(new SliceNotes(files).hamiLibrary);

/** The linker passes over a library that it cannot read, so a container's other users would have no limit. */
const isForAll = (stats: fs.Stats | null): boolean => ((stats?.mode ?? 0) & fs.constants.S_IROTH) !== 0;

function limitsOf({ shape: { memoryMiB, compute } }: Slice): Record<string, string> {
  return {
    // It reads any other unit wrongly: 4GiB as 4 bytes, and 1.5g as 1 GiB.
    CUDA_DEVICE_MEMORY_LIMIT_0: `${memoryMiB}m`,
    ...(compute !== null && { CUDA_DEVICE_SM_LIMIT: `${compute}`, GPU_CORE_UTILIZATION_POLICY: "force" }),
  };
}

/** In place, since a container may have it mounted already, and for any user of that container to write. */
function writeCache(files: Files, slice: Slice, content: Buffer | string): void {
  fs.writeFileSync(files.path(cacheOf(files, slice)), content);
  fs.chmodSync(files.path(cacheOf(files, slice)), 0o666);
}

/** In place too. Our file hides the image's, so it names the image's libraries as well, after ours. */
function writePreload(files: Files, slice: Slice, ofImage: string): void {
  fs.writeFileSync(files.path(preloadOf(files, slice)), `${LIBRARY_INSIDE}\n${ofImage}`);
  fs.chmodSync(files.path(preloadOf(files, slice)), 0o644);
}

/**
 * The first process to find the cache empty sets the limits for all, and one without the variables, as after ssh, would
 * set none. So the library makes the cache here, in nvidia-smi, from a file that no container has had.
 */
async function renewCache(host: Host, slice: Slice): Promise<void> {
  const { files } = host;
  const [library, fresh] = [libraryOf(files), `${cacheOf(files, slice)}.new`];
  files.save(fresh, "", 0o600);
  const env = { ...limitsOf(slice), LD_PRELOAD: files.path(library), [CACHE_VARIABLE]: files.path(fresh) };
  const said = await host.run("nvidia-smi", ["-L"], { env });
  const cache = files.bytes(fresh);
  files.remove(fresh);
  // A library that cannot be preloaded is passed over with a warning, and would be in the container too.
  if (!cache?.length || said.status !== 0)
    throw new Failure(
      "failed",
      `HAMi-core's library, ${printable(library)}, did not take the limit: ${complaint(said)}`,
    );
  writeCache(files, slice, cache);
}

/** HAMi-core's library, which the operator installs, is loaded into every process and counts its calls of CUDA. */
export const hami: Isolator = {
  support(files, config) {
    const library = hamiLibraryOf(config);
    const [stats, shown] = [statOnHost(files, library), printable(library)];
    if (!stats?.isFile()) {
      const install = `build libvgpu.so from github.com/Project-HAMi/HAMi-core, and copy it to ${shown}`;
      return { lacks: `needs HAMi-core's library at ${shown}`, install };
    }
    return isForAll(stats)
      ? {}
      : { lacks: `needs every user to be able to read ${shown}`, install: `chmod a+r ${shown}` };
  },

  setUp({ files }, _gpu, slice) {
    makeClosedFolder(files, folderOf(files, slice.uuid));
    // After a loss of the boot state, a container may still be running on it.
    if (!files.stat(preloadOf(files, slice))?.size) writePreload(files, slice, "");
    if (!files.exists(cacheOf(files, slice))) writeCache(files, slice, "");
    return Promise.resolve();
  },

  edits(files, _gpu, slice) {
    const variables = { ...limitsOf(slice), [CACHE_VARIABLE]: CACHE_INSIDE };
    return {
      env: Object.entries(variables).map(([name, value]) => `${name}=${value}`),
      mounts: [
        bindMount(files, libraryOf(files), LIBRARY_INSIDE, "ro"),
        bindMount(files, preloadOf(files, slice), "/etc/ld.so.preload", "ro"),
        bindMount(files, cacheOf(files, slice), CACHE_INSIDE, "rw"),
        // HAMi-core's README asks for this folder, for a lock.
        {
          hostPath: "tmpfs",
          type: "tmpfs",
          containerPath: "/tmp/vgpulock",
          options: ["nosuid", "nodev", "mode=1777", "size=64k"],
        },
      ],
    };
  },

  // With gcompat, NVIDIA's libraries load there all the same.
  imageProblem: ({ isMusl }) =>
    isMusl
      ? "its image has musl, as Alpine does, which would not load HAMi-core's library, and so has no limit. Use an image with glibc, or another isolation"
      : null,

  async admit(host, _gpu, slice, { isRunning, image }) {
    const { files } = host;
    const library = libraryOf(files);
    if (!isForAll(statOnHost(files, library)))
      throw new Failure("failed", `only some users can read HAMi-core's library. Run: chmod a+r ${printable(library)}`);
    // A process that started while the file was being written would have no limit.
    if (!isRunning) writePreload(files, slice, image?.preload ?? "");
    // Running processes have the cache mapped.
    if (!isRunning || !files.stat(cacheOf(files, slice))?.size) await renewCache(host, slice);
  },

  paths: (files, _gpu, slice) => ({ gates: [folderOf(files, slice.uuid)], cache: cacheOf(files, slice) }),
};
