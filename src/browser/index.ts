// The status page's script, which the build makes into dist/live.js.
import { main, setText } from "./elements";
import { applyFilter, openMatches, startFiltering } from "./filter";
import { patchChildren } from "./patch";
import { Poller } from "./polling";

const timeFormat = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

function showLocalTimes(root: ParentNode): void {
  for (const time of root.querySelectorAll("time")) setText(time, timeFormat.format(new Date(time.dateTime)));
}

function update(markup: string): void {
  const template = document.createElement("template");
  template.innerHTML = markup;
  const fresh = document.adoptNode(template.content);
  showLocalTimes(fresh);
  applyFilter(fresh);
  patchChildren(main, fresh);
  openMatches();
}

showLocalTimes(main);
startFiltering();
new Poller(update).start();
