import fc from "fast-check";
import { expect, test } from "vitest";
import { crashAt } from "../support/crash";
import { proxmoxHost, type ProxmoxRig } from "../support/proxmox";
import { tally } from "../support/rig";

// The model-based test under Proxmox, which makes and removes devices itself. Each start and stop runs the real hookscript.

const CARDS = {
  mdevs: { gpus: "T4x2", types: ["T4-4Q", "T4-8Q"] },
  VFs: { gpus: "L40Sx2", types: ["L40S-12Q", "L40S-24Q"] },
};
const VMS = ["vm1", "vm2", "vm3"];
const POOL = 2;

const vm = fc.constantFrom(...VMS);
const crash = fc.option(fc.integer({ min: 1, max: 4 }), { freq: 2 });
const operation = fc.oneof(
  { weight: 3, arbitrary: fc.record({ do: fc.constant("power"), vm }) },
  {
    weight: 2,
    arbitrary: fc.record({ do: fc.constant("set"), vm, profile: fc.constantFrom("pool", "demand"), crash }),
  },
  fc.record({ do: fc.constantFrom("detach", "create"), vm, crash }),
  fc.record({ do: fc.constantFrom("apply", "rebalance", "drain", "reboot"), crash }),
);

class Node {
  /** The sysfs folder and the type of the device that each running VM has. */
  running = new Map<string, { folder: string; type: string | null }>();
  /** What `create` printed. */
  reported = new Set<string>();

  constructor(readonly host: ProxmoxRig) {}

  typeIn(folder: string) {
    const { tree } = this.host.machine;
    return tree.text(`${folder}/nvidia/current_vgpu_type`) ?? tree.linkName(`${folder}/mdev_type`);
  }

  async command(crash: number | null, ...args: string[]) {
    if (crash !== null) crashAt(this.host, crash);
    const result = await this.host.vgpuctl(...args);
    this.host.alter = (real) => real;
    expect(result.stderr).not.toMatch(/from under a VM|TypeError/);
    return result;
  }

  async power(name: string) {
    const { host } = this;
    if (this.running.delete(name)) return host.stop(name);
    const { status, stderr } = await host.start(name);
    if (status !== 0) return expect(stderr).toContain("No room");
    const device = (await host.json("show", name)).find(({ state }) => state === "active");
    if (device) this.running.set(name, { folder: device.sysfs, type: this.typeIn(device.sysfs) });
    else {
      expect(await host.configOf(name)).not.toContain("hostpci");
      await host.stop(name);
    }
  }

  async step(op) {
    if (op.do === "power") await this.power(op.vm);
    else if (op.do === "set") await this.command(op.crash, "set", op.vm, op.profile);
    else if (op.do === "detach") await this.command(op.crash, "detach", op.vm);
    else if (op.do === "create") {
      const { stdout } = await this.command(op.crash, "create", "demand");
      if (stdout) this.reported.add(stdout.trim());
    } else if (op.do === "drain") {
      await this.command(op.crash, "drain", "0000:3b:00.0");
      await this.command(null, "undrain", "0000:3b:00.0");
    } else if (op.do === "reboot") {
      this.host.machine.boot();
      this.running.clear();
      await this.command(op.crash, "apply");
      await this.command(null, "apply");
    } else await this.command(op.crash, op.do);
  }

  async check() {
    const { host } = this;
    // Any command that takes the lock finishes or undoes what a crash left.
    await host.vgpuctl("unassign", "ffffffff-ffff");
    const devices = await host.list();
    expect(tally(devices, "lifetime").foreign, "leaked or lost").toBeUndefined();
    expect(devices.map(({ uuid }) => uuid)).toEqual(expect.arrayContaining([...this.reported]));
    const inKernel = host.machine.cards.flatMap((card) => host.machine.instances(card));
    expect(tally(devices, "state").active ?? 0).toBe(inKernel.length);
    for (const [name, { folder, type }] of this.running) {
      expect(this.typeIn(folder), `the device of ${name}`).toBe(type);
      expect(
        devices.filter(({ state, owner }) => state === "active" && owner?.name === name && owner.running),
      ).not.toEqual([]);
    }
  }
}

test.each(Object.keys(CARDS))(
  "through random commands, starts, crashes and reboots under Proxmox, the promises hold: %s",
  { timeout: 600_000 },
  (kind) => {
    const { gpus, types } = CARDS[kind];
    const property = fc.asyncProperty(fc.array(operation, { minLength: 10, maxLength: 14 }), async (operations) => {
      const host = await proxmoxHost(gpus);
      await host.config({ gpus: kind === "VFs" ? [{ match: "L40S", vfs: "all" }] : [] });
      await host.apply({ pool: { type: types[0], count: POOL }, demand: { type: types[1] } });
      for (const name of VMS) await host.attached(name, name === "vm1" ? "pool" : "demand");
      const node = new Node(host);
      for (const op of operations) {
        await node.step(op);
        await node.check();
      }
    });
    const [seed, numRuns] = [Number(process.env.SEED ?? 5), Number(process.env.RUNS ?? 4)];
    return fc.assert(property, { seed, numRuns, endOnFailure: true, includeErrorInReport: true });
  },
);
