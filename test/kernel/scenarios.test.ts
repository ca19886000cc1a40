import { scenarios } from "../support/scenarios";
import { freshLab } from "./lab-rig";

scenarios(freshLab);
