import { type Browser, type BrowserContextOptions, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { demoHost } from "../support/sim";
import { HOSTILE_NAMES, served } from "../support/web";

let browser: Browser;
beforeAll(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
});
afterAll(() => browser?.close());

/** A live page. Its test fails if it logs an error, opens a dialog or asks another server for anything. */
async function open(url: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, locale: "en-GB", ...options });
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /ERR_(CONNECTION|INCOMPLETE)/.test(message.text()) || faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (sent) => sent.url().startsWith(url) || faults.push(sent.url()));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  await page.getByText("live", { exact: true }).waitFor();
  return page;
}

/** SCREENSHOTS=DIR keeps pictures. docs/status-page.png is the one named "host-light". */
async function shoot(page: Page, name: string) {
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });
}

/** The lowest WCAG contrast of any label in a bar against its slice. */
const worstContrast = (page: Page) =>
  page.evaluate(() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true })!;
    const luminance = (...layers: string[]) => {
      for (const colour of layers) {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
      }
      const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
      return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ratios = [...document.querySelectorAll(".bar li")].map((slice) => {
      const { color, backgroundColor } = getComputedStyle(slice);
      const ratio =
        luminance(color) / luminance(getComputedStyle(slice.closest("article")!).backgroundColor, backgroundColor);
      return Math.max(ratio, 1 / ratio);
    });
    return Math.min(...ratios);
  });

test.each(["light", "dark"] as const)("a busy host is drawn to scale, in %s colours", async (colorScheme) => {
  const host = await demoHost("T4x3,A10,P40", {
    desktop: { type: "T4-2Q", count: 10 },
    cad: { type: "A10-8Q", count: 2 },
    inference: { type: "T4-4C" },
    render: { type: "T4-16Q" },
    training: { type: "P40-12C" },
  });
  await host.ok("apply");
  await host.ok("create", "inference", "--count", "3");
  await host.ok("create", "training");
  for (const [i, { uuid, profile }] of (await host.list()).entries()) {
    if (i % 7 === 6) continue;
    const name = `${profile.slice(0, 5).replace("deskt", "desk")}-${String(i + 1).padStart(2, "0")}`;
    await host.define(name, uuid);
    if (i % 6 !== 4) await host.start(name);
  }
  await host.ok("drain", "0000:3f:00.0");
  await host.vgpuctl("create", "render", "--owner", "render-01");
  const page = await open((await served(host)).url, { colorScheme });
  await shoot(page, `host-${colorScheme}`);

  const bar = page.getByLabel("Slices of 0000:3e:00.0");
  expect(await bar.locator("small").allInnerTexts()).toEqual(["cad · A10-8Q", "cad · A10-8Q", "8 GiB"]);
  const widths = await bar.locator("li").evaluateAll((all) => all.map((each) => each.clientWidth));
  expect(Math.max(...widths) - Math.min(...widths)).toBeLessThan(3);
  expect(await page.getByLabel("Slices of 0000:3d:00.0").locator(".stranded").innerText()).toMatch(/stranded\s+4 GiB/);
  expect(await page.locator("#refusals").innerText()).toContain('No room for "render"');
  const colours = await page
    .locator(".slice.running")
    .evaluateAll((all) => all.map((e) => getComputedStyle(e).backgroundColor));
  expect(new Set(colours).size).toBe(4);
  expect(await worstContrast(page)).toBeGreaterThan(4.5);
  const background = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  expect(Number(/\d+/.exec(background)![0]) < 64).toBe(colorScheme === "dark");
});

test("with 8 GPUs of 32 slices every owner's name can be read, on a desk and on a phone", async () => {
  const host = await demoHost("A40x8", { desk: { type: "A40-1Q", count: 160 }, kiosk: { type: "A40-1B", count: 96 } });
  await host.ok("apply");
  for (const [i, { uuid, profile }] of (await host.list()).entries()) await host.qemu(`${profile}-${100 + i}`, uuid);
  const { url } = await served(host);
  for (const width of [1280, 390]) {
    const page = await open(url, { viewport: { width, height: 900 } });
    await shoot(page, `crowded-${width}`);
    const labels = await page.locator(".slice b").evaluateAll((all) =>
      all.map((label) => ({
        whole: label.scrollWidth <= label.clientWidth && label.scrollHeight <= label.clientHeight,
        size: parseFloat(getComputedStyle(label).fontSize),
      })),
    );
    expect(labels.filter(({ whole, size }) => whole && size >= 12)).toHaveLength(256);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
  }
});

test("it works by keyboard, and an update keeps the focus and what is open", async () => {
  const host = await demoHost("T4x2");
  const [uuid] = await host.ok("create", "--type", "T4-2Q");
  const page = await open((await served(host)).url);
  for (const key of ["Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("cell", { name: uuid }).waitFor();
  await host.qemu("desk-07", uuid);
  await page.getByRole("cell", { name: "desk-07 (qemu, running)" }).waitFor();
  expect(await page.evaluate(() => document.activeElement!.id)).toBe("toggle-0000:3b:00.0");
  await shoot(page, "keyboard");
});

test("it says when the daemon has gone, and catches up when it is back", async () => {
  const host = await demoHost("T4");
  const first = await served(host);
  const page = await open(first.url);
  await first.close();
  await page.getByText("out of date").waitFor();
  await host.ok("create", "--type", "T4-2Q", "--owner", "meanwhile");
  await served(host, Number(new URL(first.url).port));
  await page.locator(".slice", { hasText: "meanwhile" }).waitFor();
  expect(await page.getByRole("status").innerText()).toBe("live");
});

test("a VM's name is only text, at the first load and in an update", async () => {
  const host = await demoHost("T4");
  const uuids = await host.ok("create", "--type", "T4-4Q", "--count", "4");
  const { url } = await served(host);
  const updated = await open(url);
  for (const [i, name] of HOSTILE_NAMES.entries()) await host.ok("assign", uuids[i], name);
  await updated.locator(".slice.idle").first().waitFor({ state: "detached" });
  const loaded = await browser.newPage({ javaScriptEnabled: false });
  await loaded.goto(url);
  for (const page of [updated, loaded]) {
    expect((await page.locator(".slice b").allInnerTexts()).sort()).toEqual(HOSTILE_NAMES.toSorted());
    expect(await page.locator("main script, main img").count()).toBe(0);
  }
});
