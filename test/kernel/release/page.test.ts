import { expect, test } from "vitest";
import { inChromium, statesOf, statesOn } from "../../support/browser";
import { tally } from "../../support/rig";
import { freshLab } from "../lab-rig";

const SOON = { timeout: 180_000, interval: 3000 };
const FAILING = "/etc/modprobe.d/failing.conf";
const { newWindow } = inChromium();

test("the page has the devices and states of list, before and after a power cut with a driver that fails", async () => {
  const host = await freshLab();
  const page = await (await newWindow("about:blank", { javaScriptEnabled: false })).newPage();
  const bodyOf = (path: string) => host.sh(`curl -sS --max-time 60 http://127.0.0.1:9405${path}`);
  /** The daemon goes on trying, so the two are compared until they are of one moment. */
  async function agree(states: (tallied: Record<string, number>) => void) {
    let listed;
    const compare = async () => {
      listed = await host.list();
      states(tally(listed, "state"));
      await page.setContent(await bodyOf("/sections"));
      expect(await statesOn(page)).toEqual(statesOf(listed));
      return true;
    };
    await expect.poll(compare, SOON).toBe(true);
    return listed;
  }

  await host.apply({ desk: { type: "T4-2Q", count: 2 }, cad: { type: "A10-8Q", count: 1 }, render: { type: "T4-8Q" } });
  await host.sh("virsh list && vgpuctl install");
  // The daemon is running already, without a port.
  await host.config({ listen: 9405 });
  await host.define("vm");
  await host.ok("attach", "vm", "render");
  expect(await host.start("vm")).toMatchObject({ status: 0 });
  const before = await agree((states) => expect(states).toEqual({ active: 4 }));
  expect(JSON.parse(await bodyOf("/api/devices"))).toEqual(before);
  expect(await bodyOf("/healthz")).toBe("ok");

  try {
    await host.sh(`echo options simgpu create_failures=100000 >${FAILING} && sync`);
    await host.powerCycle();
    // The A10 has come up with its VFs off.
    await agree((states) => {
      expect(states).toMatchObject({ standby: 1, failed: expect.any(Number), pending: expect.any(Number) });
      expect(states.active).toBeUndefined();
    });
    expect(await page.locator("#findings").innerText()).toMatch(/\d failed/);
  } finally {
    await host.sh(`rm -f ${FAILING} && sync && echo 0 >/sys/module/simgpu/parameters/create_failures`);
  }

  await host.config({ listen: 9405, gpus: [{ match: "A10", vfs: "all" }] });
  await agree((states) => expect(states).toEqual({ active: 3, standby: 1 }));
});
