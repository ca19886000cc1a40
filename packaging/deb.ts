import { createHash } from "node:crypto";
import fs from "node:fs";
import { RELEASE } from "../src/model/release";
import { type Build, put, run, template } from "./tools";
import { BINARIES, DOCS, gzip } from "./tree";

/** The libraries that the binaries need, each with the oldest version that has all their symbols. */
function libraryDependencies(root: string, work: string): string {
  // dpkg-shlibdeps works only in what looks like a source package.
  put(`${work}/debian/control`, "Source: vgpuctl\n\nPackage: vgpuctl\nArchitecture: any\n");
  return run("dpkg-shlibdeps", ["-O", ...BINARIES.map((file) => root + file)], work).replace("shlibs:Depends=", "");
}

function checksums(root: string): string {
  const files = run("find", ["usr", "-type", "f"], root).split("\n").sort();
  const sumOf = (file: string): string =>
    createHash("md5")
      .update(fs.readFileSync(`${root}/${file}`))
      .digest("hex");
  return files.map((file) => `${sumOf(file)}  ${file}\n`).join("");
}

/** Returns the path of the .deb. */
export function buildDeb({ tree, work, fast }: Build): string {
  const root = `${work}/debian/vgpuctl`;
  fs.cpSync(tree, root, { recursive: true });
  const seconds = Number(process.env.SOURCE_DATE_EPOCH) || Date.now() / 1000;
  const date = new Date(seconds * 1000).toUTCString().replace("GMT", "+0000");
  put(`${root}${DOCS}/changelog.gz`, gzip(template("deb/changelog", { DATE: date })));
  put(`${root}/usr/share/lintian/overrides/vgpuctl`, template("deb/lintian-overrides"));
  // Debian's zsh looks there for the completions of packages.
  fs.renameSync(`${root}/usr/share/zsh/site-functions`, `${root}/usr/share/zsh/vendor-completions`);

  const removeHooks = template("remove-hooks.sh").trimEnd();
  for (const script of ["postinst", "prerm", "postrm"])
    put(`${root}/DEBIAN/${script}`, template(`deb/${script}`, { REMOVE_HOOKS: removeHooks }), 0o755);
  put(`${root}/DEBIAN/triggers`, template("deb/triggers"));
  put(`${root}/DEBIAN/md5sums`, checksums(root));
  const architecture = run("dpkg", ["--print-architecture"]);
  const fields = {
    ARCHITECTURE: architecture,
    SIZE: String(parseInt(run("du", ["-sk", "--apparent-size", `${root}/usr`]))),
    LIBRARIES: libraryDependencies(root, work),
    DESCRIPTION: template("description").trimEnd().replace(/^/gm, " "),
  };
  put(`${root}/DEBIAN/control`, template("deb/control", fields));

  const file = `${work}/vgpuctl_${RELEASE}_${architecture}.deb`;
  run("dpkg-deb", ["--root-owner-group", ...(fast ? ["-Zgzip", "-z1"] : ["-Zxz"]), "--build", root, file]);
  return file;
}
