import { styleText } from "node:util";
import { columns, printable } from "../model/text";

export type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

export interface Stream {
  readonly isTTY?: boolean;
  /** Of a terminal. */
  readonly rows?: number;
  readonly columns?: number;
  write(text: string): unknown;
}

type Cells = readonly (readonly (string | number | null | undefined)[])[];

/** Results go to stdout, and everything else to stderr. Colour and progress only go to a terminal. */
export class Terminal {
  /** Whether anything has gone to stdout. */
  hasPrinted = false;
  private showsProgress = false;

  constructor(
    private readonly stdout: Stream,
    private readonly stderr: Stream,
    private readonly env: NodeJS.ProcessEnv,
  ) {}

  print(...lines: readonly string[]): void {
    this.clearProgress();
    this.hasPrinted ||= lines.length > 0;
    if (lines.length > 0) this.stdout.write(`${lines.join("\n")}\n`);
  }

  json(value: unknown): void {
    this.print(JSON.stringify(value, null, 2));
  }

  say(...lines: readonly string[]): void {
    this.clearProgress();
    if (lines.length > 0) this.stderr.write(`${lines.join("\n")}\n`);
  }

  /** Whether messages go to a terminal. */
  get isWatched(): boolean {
    return this.stderr.isTTY === true;
  }

  progress(text: string): void {
    if (!this.takesEscapes(this.stderr)) return;
    this.stderr.write(`\r\u001b[K${text}`);
    this.showsProgress = true;
  }

  get hasColour(): boolean {
    return this.takesEscapes(this.stdout) && !this.env.NO_COLOR;
  }

  /** For text that goes to stdout. */
  paint(style: Style, text: string): string {
    return this.hasColour ? styleText(style, text, { validateStream: false }) : text;
  }

  /** Without rows, it prints nothing and says `ifEmpty`. */
  async table(header: readonly string[], rows: Cells, ifEmpty?: string): Promise<void> {
    if (rows.length > 0) this.print(...(await this.tableLines(header, rows)));
    else if (ifEmpty) this.say(ifEmpty);
  }

  /** Cells are plain text, made safe here. Null is shown as a dash, and a column that is all undefined is left out. */
  async tableLines(header: readonly string[], rows: Cells): Promise<string[]> {
    const shown = [...header.keys()].filter((column) => rows.some((row) => row[column] !== undefined));
    const cells = [header, ...rows].map((row) => shown.map((column) => printable(String(row[column] ?? "-"))));
    const plain = cells.every((row) => row.every((cell) => /^[ -~█░]*$/.test(cell)));
    const [top = "", ...rest] = columns(cells, plain ? undefined : (await import("string-width")).default);
    return [this.paint("bold", top), ...rest];
  }

  /** The columns that a line of results has. A pipe's lines are never folded, so that they can be searched. */
  get width(): number {
    return (this.stdout.isTTY && this.stdout.columns) || Infinity;
  }

  /** Whether results go to a terminal that can be redrawn. */
  get hasScreen(): boolean {
    return this.takesEscapes(this.stdout);
  }

  /** Runs `work` on the alternate screen. Its `draw` replaces what that shows, and cuts off what does not fit. */
  async withScreen(work: (draw: (lines: readonly string[]) => void) => Promise<void>): Promise<void> {
    const { stdout } = this;
    // The alternate screen, no wrapping and no cursor.
    stdout.write("\u001b[?1049h\u001b[?7l\u001b[?25l");
    await work((lines) => {
      const height = stdout.rows || Infinity;
      const shown =
        lines.length > height ? [...lines.slice(0, height - 1), `... and ${lines.length - height + 1} more`] : lines;
      stdout.write(`\u001b[H${shown.map((line) => `\u001b[K${line}`).join("\n")}\u001b[J`);
    }).finally(() => stdout.write("\u001b[?25h\u001b[?7h\u001b[?1049l"));
  }

  private takesEscapes(stream: Stream): boolean {
    return stream.isTTY === true && this.env.TERM !== "dumb";
  }

  private clearProgress(): void {
    if (this.showsProgress) this.stderr.write("\r\u001b[K");
    this.showsProgress = false;
  }
}
