/** Breaks text between words. `whole` is its end, such as a command to be pasted, which is never broken. */
export function fold(text: string, width: number, whole = ""): string[] {
  const words = [...text.split(" "), whole].filter((word) => word !== "");
  const unbroken = text + whole;
  if (unbroken.length <= width) return [unbroken];
  const lines: string[] = [];
  for (const word of words) {
    const last = lines.at(-1);
    if (last !== undefined && last.length + 1 + word.length <= width) lines[lines.length - 1] = `${last} ${word}`;
    else lines.push(word);
  }
  return lines;
}
