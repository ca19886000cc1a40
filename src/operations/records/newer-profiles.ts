import { loadProfileFiles } from "../../config/load";
import { PATHS } from "../../host/host";
import type { Backup } from "../../state/backup";

type SettingsFiles = Backup["files"];

const MARKER = /^(?=---(?:\s|$))/m;

/** A file's documents, each with the name of its profile in lower case. Null is one that holds no valid profile. */
async function documentsOf(file: string, content: Buffer): Promise<{ text: string; name: string | null }[]> {
  const documents = [];
  for (const text of content.toString().split(MARKER)) {
    const { profiles } = await loadProfileFiles([file], [Buffer.from(text)]);
    documents.push({ text, name: profiles[0]?.name.toLowerCase() ?? null });
  }
  return documents;
}

/** Two documents as one file. */
const joined = (first: string, second: string): string =>
  first === "" ? second : `${first.replace(/(?<!\n)$/, "\n")}${second.startsWith("---") ? "" : "---\n"}${second}`;

/**
 * A backup's files, with the valid profiles that it does not know, each in the file that has it now. They go by name,
 * because a profile that has only moved to another file would otherwise be there twice, and then count for nothing.
 */
export async function withNewerProfiles(older: SettingsFiles, now: SettingsFiles): Promise<SettingsFiles> {
  const known = new Set<string | null>([null]);
  for (const [file, { content }] of older)
    if (file !== PATHS.config) for (const { name } of await documentsOf(file, content)) known.add(name);

  const merged = new Map(older);
  for (const [file, current] of now) {
    if (file === PATHS.config) continue;
    const documents = await documentsOf(file, current.content);
    const newer = documents.filter(({ name }) => !known.has(name));
    if (newer.length === 0) continue;
    const then = older.get(file);
    const { profiles, problems } = await loadProfileFiles([file], [current.content]);
    if (!then && problems.length === 0 && profiles.length === newer.length) merged.set(file, current);
    else {
      const text = newer.map((document) => document.text).reduce(joined, then?.content.toString() ?? "");
      merged.set(file, { content: Buffer.from(text), mode: (then ?? current).mode });
    }
  }
  return merged;
}
