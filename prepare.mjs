// npm runs this to build the package. For a global install from git it has not installed the build's own tools first.
import { execFileSync } from "node:child_process";
import fs from "node:fs";

if (!fs.existsSync("node_modules/rolldown")) {
  const local = ["--global=false", "--location=project", "--prefix=."];
  execFileSync("npm", ["ci", "--include=dev", "--ignore-scripts", ...local], { stdio: ["ignore", 2, 2] });
}
await import("./build.mjs");
