import { parseArgs, type ParseArgsConfig } from "node:util";
import { errorCode, Failure } from "../model/errors";
import { didYouMean, printable, quote } from "../model/text";
import type { Command } from "./command";

export interface Invocation {
  readonly command: Command;
  readonly args: Record<string, unknown>;
  readonly root: string | undefined;
}

/** Checks what a parser found against the command's definition. */
export function argumentsOf(definition: Command, parsed: Record<string, unknown>): Record<string, unknown> {
  const args: Record<string, unknown> = {};
  const refuse = (message: string): never => {
    throw new Failure("usage", `${message} See: vgpuctl ${definition.name} --help`);
  };
  const chosen = (label: string, typed: string, choices: readonly string[] | undefined): string =>
    !choices
      ? typed
      : (choices.find((choice) => choice === typed.toLowerCase()) ??
        refuse(`${label} is one of ${choices.join(", ")}, not ${quote(typed)}.${didYouMean(typed, choices)}`));
  for (const [name, { value, choices }] of Object.entries(definition.flags ?? {})) {
    const given = parsed[name] as string | boolean | string[] | undefined;
    if (value !== undefined && Array.isArray(given)) refuse(`--${name} is given twice.`);
    args[name] =
      value === undefined
        ? given === true
        : typeof given === "string"
          ? chosen(`--${name}`, given, choices)
          : undefined;
  }
  // What follows "--" is never a flag, so a name may start with a dash.
  const rest = [...((parsed["--"] as string[] | undefined) ?? [])];
  for (const [name, { arity, choices }] of Object.entries(definition.positionals ?? {})) {
    const many = arity === "some" || arity === "any";
    const given = [parsed[name] ?? []].flat() as string[];
    const words = [...given, ...rest.splice(0, many ? Infinity : 1 - given.length)];
    if (words.length === 0 && (arity === "one" || arity === "some")) refuse(`${name.toUpperCase()} is missing.`);
    const values = words.map((word) => chosen(name.toUpperCase(), word, choices));
    args[name] = many ? values : values[0];
  }
  if (rest.length > 0) refuse(`Unknown argument: ${printable(rest.join(" "))}.`);
  return args;
}

/**
 * Reads a command line that has nothing wrong with it, or returns null. yargs takes three times as long to load and
 * run as Node takes to start, so it is kept for help and for mistakes.
 */
export function parsePlain(commands: readonly Command[], argv: readonly string[]): Invocation | null {
  const at = argv[0] === "--root" ? 2 : Number(argv[0]?.startsWith("--root=") ?? false);
  const command = commands.find(({ name }) => name.split(" ").every((word, index) => argv[at + index] === word));
  if (!command) return null;
  const options: ParseArgsConfig["options"] = { root: { type: "string", multiple: true } };
  for (const [name, { value }] of Object.entries(command.flags ?? {})) {
    options[name] = { type: value === undefined ? "boolean" : "string", multiple: true };
  }
  try {
    const args = argv.toSpliced(at, command.name.split(" ").length);
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    const given = Object.entries(values).map(([name, all]) => ({ name, all: [all].flat() }));
    if (given.some(({ all }) => all.length > 1)) return null;
    const parsed: Record<string, unknown> = {
      ...Object.fromEntries(given.map(({ name, all }) => [name, all[0]])),
      "--": positionals,
    };
    return { command, args: argumentsOf(command, parsed), root: parsed.root as string | undefined };
  } catch (error) {
    if (errorCode(error)?.startsWith("ERR_PARSE_ARGS")) return null;
    throw error;
  }
}
