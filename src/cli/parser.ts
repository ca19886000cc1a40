import yargs, { type Argv } from "yargs";
import { groupBy, present, unique } from "../model/collections";
import { Failure } from "../model/errors";
import { RELEASE } from "../model/release";
import { didYouMean, printable, quote } from "../model/text";
import { argumentsOf, type Invocation } from "./arguments";
import { type Command, EXIT_HELP, ROOT_HELP, usageOf } from "./command";

function describeTo(parser: Argv, definition: Command): Argv {
  const { summary, details, flags = {}, positionals = {}, examples } = definition;
  parser.usage([`vgpuctl ${usageOf(definition)}`, `${summary}.`, ...(details ? [details] : [])].join("\n\n"));
  for (const [name, { describe }] of Object.entries(positionals)) parser.positional(name, { describe, type: "string" });
  for (const [name, { describe, value, choices }] of Object.entries(flags)) {
    const type = value === undefined ? "boolean" : "string";
    const listed = choices ? `: ${choices.join(", ")}` : "";
    parser.option(name, { describe: describe + listed, type, requiresArg: value !== undefined });
  }
  for (const [line, meaning] of examples) parser.example(`vgpuctl ${line}`, meaning);
  return parser;
}

function patternOf(words: string, { positionals = {} }: Command): string {
  const shapes = { one: "<%>", optional: "[%]", some: "<%..>", any: "[%..]" };
  return [words, ...Object.entries(positionals).map(([name, { arity }]) => shapes[arity].replace("%", name))].join(" ");
}

// yargs is told that all are optional, because its own complaint would not say what is missing.
const lenient = (pattern: string): string => pattern.replace(/<(.*?)>/g, "[$1]");

function withTruePatterns(help: string, commands: readonly Command[]): string {
  const patterns = commands.map((command) => `vgpuctl ${patternOf(command.name, command)}`);
  return patterns.reduce((text, pattern) => text.replace(lenient(pattern), pattern), help);
}

/** Reads a command line. Help and the version come back as text to print. */
export function parse(
  commands: readonly Command[],
  argv: readonly string[],
  width: number,
): Invocation | { command: null; text: string } {
  const found: { command: Command | null; text: string; error: string | null } = {
    command: null,
    text: "",
    error: null,
  };
  const parser = yargs()
    .scriptName("vgpuctl")
    .detectLocale(false)
    .parserConfiguration({
      "camel-case-expansion": false,
      "dot-notation": false,
      "parse-numbers": false,
      "parse-positional-numbers": false,
      "populate--": true,
    })
    .usage("vgpuctl COMMAND\n\nHands a host's GPUs to its VMs, and never takes a device from one.")
    .option("root", { type: "string", requiresArg: true, describe: ROOT_HELP })
    .version(RELEASE)
    .alias("help", "h")
    .epilogue(EXIT_HELP)
    .wrap(width)
    .strict();
  const register = (to: Argv, word: string, definition: Command): Argv =>
    to.command(lenient(patternOf(word, definition)), definition.summary, (sub) =>
      describeTo(sub, (found.command = definition)),
    );
  const families = groupBy(commands, ({ name }) => present(name.split(" ")[0]));
  for (const [word, family] of families) {
    const subs = family.map(({ name }) => name.slice(word.length + 1));
    if (subs[0] === "") register(parser, word, present(family[0]));
    else {
      parser.command(word, `See: vgpuctl ${word} ${subs.join("|")} --help`, (sub) =>
        family.reduce<Argv>(
          (to, definition, index) => register(to, present(subs[index]), definition),
          sub.usage(`vgpuctl ${word} COMMAND`),
        ),
      );
    }
  }

  const words = argv[0] === "help" ? [...argv.slice(1), "--help"] : argv;
  const parsed = parser.parseSync(words.length === 0 ? ["--help"] : words, {}, (error, _parsed, output) => {
    found.text = output;
    found.error = error?.message ?? null;
  });
  const { command, text, error } = found;
  if (error === null && text !== "") return { command: null, text: withTruePatterns(text, commands) };
  if (command === null) {
    const typed = parsed._.join(" ");
    const known = unique([...families.keys(), ...commands.map(({ name }) => name)]);
    const family = families.get(String(parsed._[0]))?.map(({ name }) => name);
    const complaint = family
      ? `Say which: ${family.join(", ")}.`
      : typed
        ? `There is no command ${quote(typed)}.${didYouMean(String(parsed._[0]), known)}`
        : `${printable(error ?? "Name a command")}.`;
    throw new Failure("usage", `${complaint} See: vgpuctl --help`);
  }
  if (error !== null) {
    const flags = Object.keys(command.flags ?? {}).map((flag) => `--${flag}`);
    const unknown = /^Unknown arguments?: ([^,]+)/.exec(error)?.[1];
    const guess = argv.some((word) => word.startsWith(`--${unknown}`)) ? didYouMean(`--${unknown}`, flags) : "";
    throw new Failure("usage", `${printable(error)}.${guess} See: vgpuctl ${command.name} --help`);
  }
  if (Array.isArray(parsed.root)) throw new Failure("usage", "--root is given twice.");
  return { command, args: argumentsOf(command, parsed), root: parsed.root };
}
