import type { Command } from "../command";
import { adopt } from "./adopt";
import { apply, plan } from "./apply";
import { assign, unassign } from "./assign";
import { completion } from "./completion";
import { create } from "./create";
import { demo } from "./demo";
import { destroy } from "./destroy";
import { gpus } from "./gpus";
import { history } from "./history";
import { KUBERNETES_COMMANDS } from "./kubernetes";
import { OPERATE_COMMANDS } from "./operate";
import { list } from "./list";
import { schema } from "./schema";
import { show } from "./show";
import { types } from "./types";
import { validate } from "./validate";

/** In the order of the help. */
export const COMMANDS: readonly Command[] = [
  ...[list, show, gpus, types, history],
  ...[validate, plan, apply, adopt],
  ...[create, destroy, assign, unassign],
  ...OPERATE_COMMANDS,
  ...KUBERNETES_COMMANDS,
  ...[completion, schema, demo],
];
