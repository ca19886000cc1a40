import { present } from "../model/collections";

export const main = present(document.querySelector("main"));

/** For an element that every page has. */
export const byId = (id: string): HTMLElement => present(document.getElementById(id));

/** Leaves text that is right alone, and with it the reader's selection. */
export function setText(node: Node, text: string): void {
  if (node.textContent !== text) node.textContent = text;
}
