import { present } from "../model/collections";
import { byId, main, setText } from "./elements";

const filter = byId("filter") as HTMLInputElement;

/** The lists that the filter has opened, and that close again without it. */
const opened = new Set<string>();

/** Hides what lacks any of the filter's words. */
export function applyFilter(root: ParentNode): void {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const item of root.querySelectorAll<HTMLElement>("[data-words]")) {
    const text = present(item.dataset.words).toLowerCase();
    item.hidden = !words.every((word) => text.includes(word));
  }
  const found = new Set([...root.querySelectorAll(".device:not([hidden])")].map((row) => `#${row.id}`));
  for (const slice of root.querySelectorAll(".slice"))
    slice.classList.toggle("dimmed", !found.has(present(slice.querySelector("a")).hash));
  for (const card of root.querySelectorAll("article"))
    card.hidden = words.length > 0 && !card.querySelector(".device:not([hidden])");
  const all = root.querySelectorAll(".device").length;
  setText(byId("matches"), words.length > 0 ? `${found.size} of ${all} devices` : "");
}

export function openMatches(): void {
  const filtering = filter.value.trim() !== "";
  for (const list of main.querySelectorAll<HTMLDetailsElement>("article details")) {
    const matches = filtering && !present(list.parentElement).hidden;
    if (matches && !list.open && !opened.has(list.id)) {
      list.open = true;
      opened.add(list.id);
    } else if (!matches && opened.delete(list.id)) list.open = false;
  }
}

function filterChanged(): void {
  const url = new URL(location.href);
  if (filter.value) url.searchParams.set("q", filter.value);
  else url.searchParams.delete("q");
  url.hash = "";
  applyFilter(main);
  openMatches();
  history.replaceState(null, "", url);
  // What was found may be above where the reader had scrolled to.
  const section = byId("gpus");
  if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
}

/** Shows the device's row that a link leads to, even if the filter has hidden it. */
function reveal(hash: string): HTMLElement | null {
  const row = document.getElementById(hash.slice(1));
  if (!row?.matches(".device")) return null;
  if (row.hidden) {
    filter.value = "";
    filterChanged();
  }
  present(row.closest("details")).open = true;
  return row;
}

/** Begins with the filter and the device that the URL names. */
export function startFiltering(): void {
  filter.addEventListener("input", filterChanged);
  main.addEventListener("click", ({ target }) => reveal((target as Element).closest("a")?.hash ?? ""));
  filter.value = new URLSearchParams(location.search).get("q") ?? "";
  present(filter.parentElement).hidden = false;
  applyFilter(main);
  openMatches();
  reveal(location.hash)?.scrollIntoView();
}
