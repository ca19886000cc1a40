import * as z from "zod";
import { MAX_PRELOAD_BYTES } from "../../host/image";
import { Failure, type Reason } from "../../model/errors";
import { MAX_DEVICES_A_VM } from "../../model/profile";
import { quote } from "../../model/text";
import { PLACEHOLDERS } from "../../operations/devices/run-placeholders";

// A connection carries one request, as a line of JSON, and then lines of JSON in reply. It is no interface for programs.

const text = (most: number): z.ZodType<string> =>
  z
    .string()
    .max(most)
    .refine((value) => value.isWellFormed() && !value.includes("\0"));
const pid = z
  .int()
  .positive()
  .max(2 ** 22);
const paths = z.array(text(4096));

const run = {
  profile: text(256),
  count: z.int().min(1).max(MAX_DEVICES_A_VM),
  name: text(256),
  placeholders: z.array(z.enum(PLACEHOLDERS)).readonly(),
};

const container = z.object({
  id: z.string().regex(/^[\w+.-]{1,1024}$/),
  pid,
  name: text(256),
  env: z.array(z.string()).readonly(),
  mounts: z
    .array(z.object({ destination: text(4096), source: text(4096), type: text(256), options: paths.readonly() }))
    .readonly(),
  deviceNodes: paths.readonly(),
  hasAllDevices: z.boolean(),
  prestart: paths.readonly(),
  image: z.object({ isMusl: z.boolean(), preload: text(MAX_PRELOAD_BYTES) }),
});

const request = z.discriminatedUnion("wants", [
  z.object({
    wants: z.literal("report"),
    command: text(64),
    flags: z.record(text(64), z.union([text(1024), z.boolean()])),
    colour: z.boolean(),
  }),
  z.object({ wants: z.literal("try-run"), ...run }),
  z.object({ wants: z.literal("prepare-run"), ...run, waitMs: z.number().min(0).max(Number.MAX_SAFE_INTEGER) }),
  z.object({ wants: z.literal("start-run"), pid, hold: z.boolean() }),
  z.object({ wants: z.literal("finish-run"), since: z.number() }),
  z.object({ wants: z.literal("start-container"), uuid: z.guid(), digest: text(64), container }),
  z.object({ wants: z.literal("stop-container") }),
]);

export type Request = z.output<typeof request>;

export type Reply =
  | { readonly place: number }
  | { readonly result: unknown }
  | { readonly failure: { readonly reason: Reason; readonly message: string } };

export interface Report {
  readonly stdout: string;
  readonly stderr: string;
  readonly status: number;
}

export function parseRequest(line: string): Request {
  let value: unknown;
  try {
    value = JSON.parse(line);
  } catch {
    throw new Failure("usage", "The request is not JSON.");
  }
  const { data, error } = request.safeParse(value);
  if (data) return data;
  const where = quote(error.issues[0]?.path.map(String).join(".") || "wants");
  throw new Failure("usage", `The request is malformed at ${where}. The daemon may be of another release.`);
}
