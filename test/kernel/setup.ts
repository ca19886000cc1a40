import { installInLab, lab } from "./lab.mjs";

/** With LAB_KEEP set, it uses the lab that is running, and leaves it so. */
export default function setup() {
  if (!process.env.LAB_KEEP) lab(["up"]);
  installInLab();
  return () => void (process.env.LAB_KEEP || lab(["down"]));
}
