import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { type CounterSet } from "../../src/kubernetes/counters";
import { counterSetsOf } from "../../src/kubernetes/offers";
import { type OnDemandOffer, onDemandOffersOf } from "../../src/kubernetes/on-demand-offers";
import { slicesOf } from "../../src/kubernetes/slices";
import { type Device } from "../../src/model/device";
import { type Profile } from "../../src/model/profile";
import { occupancyOf } from "../../src/planner/capacity/occupancy";
import { room } from "../../src/planner/capacity/rules";
import { placeBesideReserves, reservesOf } from "../../src/planner/placement/reserves";
import { deviceOf, gpuOf, profileOf, snapshotOf } from "../support/pure";

const onDemand = (name: string, type: string, more: Partial<Profile> = {}) =>
  profileOf(name, [type], 0, { count: null, ...more });

const claimed = ({ uuid, profile, gpu, type }: OnDemandOffer): Device => ({
  ...deviceOf(uuid, profile, gpu.address, type.id),
  lifetime: "on-demand",
  owners: [{ id: `kubernetes:${uuid}`, kind: "kubernetes", name: "ns/claim", running: false, pid: null }],
});

/** The slots that a scheduler could allocate next, by the counters alone. */
function allocatable(counterSets: CounterSet[], devices: Device[]) {
  const allocated = new Set(devices.map(({ uuid }) => uuid));
  return counterSets.flatMap(({ counters, costs }) => {
    const left = { ...counters };
    for (const [{ uuid }, cost] of costs) if (allocated.has(uuid)) for (const name in cost) left[name] -= cost[name];
    const fits = (cost) => Object.keys(left).every((name) => (cost[name] ?? 0) <= left[name]);
    return [...costs].filter(([{ uuid }, cost]) => !allocated.has(uuid) && fits(cost)).map(([offer]) => offer);
  });
}

describe("counters", () => {
  const TYPES = ["a1", "b1", "a2", "b2", "a3", "a4", "a8"];
  const stories = fc.record({
    rule: fc.constantFrom("one-size", "one-type", "pool"),
    vfs: fc.option(fc.integer({ min: 1, max: 8 })),
    selectors: fc.array(fc.tuple(fc.constantFrom(...TYPES), fc.nat(5)), { minLength: 1, maxLength: 5 }),
    foreign: fc.array(fc.nat(6), { maxLength: 2 }),
    // Which slot the scheduler takes, and whether the agent publishes again before the next.
    turns: fc.array(fc.tuple(fc.nat(), fc.boolean()), { minLength: 12, maxLength: 12 }),
  });

  test("let the scheduler take exactly what the planner says fits, however late the agent publishes", () => {
    const property = fc.property(stories, ({ rule, vfs, selectors, foreign, turns }) => {
      const gpu = gpuOf(0, rule, 8, TYPES, vfs);
      const profiles = selectors.map(([type, die], i) =>
        onDemand(`p${i}`, type, { policy: die === 5 ? "exclusive" : "pack" }),
      );
      const devices: Device[] = [];
      const snapshot = snapshotOf([gpu], devices);
      const fits = (type, exclusive = false) => room(gpu, occupancyOf(snapshot).loads.get(gpu)!, type, exclusive) > 0;
      for (const type of foreign.map((index) => gpu.types[index])) {
        if (fits(type)) devices.push(deviceOf(`foreign-${devices.length}`, null, gpu.address, type.id));
      }
      let counterSets = counterSetsOf("node", snapshot, profiles);
      for (const [choice, publishes] of turns) {
        const open = allocatable(counterSets, devices);
        const fitting = onDemandOffersOf("node", profiles, [gpu]).filter(({ type, profile }) =>
          fits(type, profile.policy === "exclusive"),
        );
        const names = (offers: OnDemandOffer[]) => new Set(offers.map(({ profile }) => profile.name));
        expect(names(open)).toEqual(names(fitting));
        if (open.length === 0) break;
        devices.push(claimed(open[choice % open.length]));
        if (publishes) counterSets = counterSetsOf("node", snapshot, profiles);
      }
    });
    fc.assert(property, { seed: 6, numRuns: 500 });
  });

  test("where places matter, they allow one type at a time, and the others once the agent has published again", () => {
    const plain = gpuOf(0, "one-size", 8, ["a2", "a4"]);
    const types = plain.types.map((type) => {
      const size = type.memoryMiB!;
      return { ...type, slots: { size, starts: Array.from({ length: type.max }, (_, index) => index * size) } };
    });
    const gpus = [{ ...plain, types, sharing: { rule: "slots", size: 8, taken: [] } }];
    const profiles = [onDemand("small", "a2"), onDemand("large", "a4")];
    const devices = [claimed(onDemandOffersOf("node", profiles, gpus).find(({ type }) => type.id === "a4")!)];
    const open = (seen: Device[]) =>
      new Set(allocatable(counterSetsOf("node", snapshotOf(gpus, seen), profiles), devices).map(({ type }) => type.id));
    expect([open([]), open(devices)]).toEqual([new Set(["a4"]), new Set(["a2", "a4"])]);
  });

  test("do not change as claims come", () => {
    const gpus = [gpuOf(0, "one-size", 8, TYPES)];
    const profiles = [onDemand("small", "a2"), onDemand("large", "a4")];
    const published = (devices: Device[]) =>
      slicesOf([], counterSetsOf("node", snapshotOf(gpus, devices), profiles), "together");
    expect(published([claimed(onDemandOffersOf("node", profiles, gpus)[2])])).toEqual(published([]));
  });

  test("a limit holds across GPUs, and is offered where there is room", () => {
    const gpus = [0, 1, 2].map((index) => gpuOf(index, "one-size", 8, TYPES));
    const profiles = [onDemand("few", "a4", { limit: 3 }), onDemand("other", "a2")];
    const devices = [
      claimed(onDemandOffersOf("node", profiles, gpus).find(({ profile }) => profile.name === "other")!),
    ];
    const open = allocatable(counterSetsOf("node", snapshotOf(gpus, devices), profiles), devices);
    const few = open.filter(({ profile }) => profile.name === "few");
    expect(few.map(({ gpu }) => gpu.address)).toEqual(["gpu001", "gpu001", "gpu002"]);
  });

  test("keep a reserve's room for its own profile, and offer nothing that prepare refuses", () => {
    const property = fc.property(
      stories,
      fc.integer({ min: 1, max: 5 }),
      ({ rule, vfs, selectors, turns }, reserve) => {
        const gpus = [0, 1].map((index) => gpuOf(index, rule, 8, TYPES, vfs));
        const profiles = selectors.map(([type, die], i) =>
          onDemand(`p${i}`, type, { policy: die === 5 ? "exclusive" : "pack", ...(i === 0 && { reserve }) }),
        );
        const devices: Device[] = [];
        const snapshot = snapshotOf(gpus, devices);
        let counterSets = counterSetsOf("node", snapshot, profiles);
        for (const [choice, publishes] of turns) {
          const open = allocatable(counterSets, devices);
          const reserves = reservesOf(snapshot, profiles);
          if (reserves.length > 0) expect(open.map(({ profile }) => profile.name)).toContain("p0");
          if (open.length === 0) break;
          const offer = open[choice % open.length];
          const request = {
            selector: { ...offer.profile, gpus: [offer.gpu.address] },
            profile: offer.profile,
            count: 1,
          };
          expect(placeBesideReserves(snapshot, [request], reserves, new Map()).placed).toBe(true);
          devices.push(claimed(offer));
          if (publishes) counterSets = counterSetsOf("node", snapshot, profiles);
        }
      },
    );
    fc.assert(property, { seed: 6, numRuns: 200 });
  });

  test("a reserve moves aside for a profile that can use only one GPU", () => {
    const gpus = [0, 1].map((index) => gpuOf(index, "one-size", 8, TYPES));
    const profiles = [onDemand("cad", "a4", { reserve: 1 }), onDemand("render", "a8", { gpus: ["gpu000"] })];
    const snapshot = snapshotOf(gpus, []);
    const open = (devices: Device[]) => allocatable(counterSetsOf("node", snapshot, profiles), devices);
    const render = open([]).filter(({ profile }) => profile.name === "render");
    expect(render).toHaveLength(1);
    expect(open(render.map(claimed)).map(({ profile, gpu }) => `${profile.name} ${gpu.address}`)).toEqual([
      "cad gpu001",
      "cad gpu001",
    ]);
  });

  test.each([
    ["pack", "0011"],
    ["spread", "0101"],
  ] as const)("%s is the order of the devices", (policy, order) => {
    const gpus = [0, 1].map((index) => gpuOf(index, "one-size", 8, TYPES));
    const counterSets = counterSetsOf("node", snapshotOf(gpus, []), [onDemand("p", "a4", { policy })]);
    const [{ devices }] = slicesOf([], counterSets, "together");
    expect(devices.map(({ attributes }) => attributes.gpu.string.at(-1)).join("")).toBe(order);
  });

  test("for releases after 1.34, they go in slices of their own, within those releases' limits", () => {
    const gpus = Array.from({ length: 9 }, (_, index) => gpuOf(index, "one-size", 48, TYPES, 32));
    const profiles = TYPES.map((type) => onDemand(type, type));
    const slices = slicesOf([], counterSetsOf("node", snapshotOf(gpus, []), profiles), "apart");
    const sets = slices.flatMap(({ sharedCounters = [] }) => sharedCounters);
    expect(sets).toHaveLength(9);
    for (const { counters } of sets) expect(Object.keys(counters).length).toBeLessThanOrEqual(32);
    for (const { devices, sharedCounters } of slices) {
      expect(Boolean(devices)).toBe(!sharedCounters);
      expect((devices ?? sharedCounters).length).toBeLessThanOrEqual(devices ? 64 : 8);
    }
  });
});
