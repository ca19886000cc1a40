import { once } from "node:events";
import fs from "node:fs";
import { loadProfiles } from "../config/load";
import { hostPolls, keepPolling } from "../daemon/polling";
import { PassScheduler } from "../daemon/scheduler";
import { refreshesOf } from "../engine/observe/refreshes";
import { requireRoot } from "../engine/engine";
import type { View } from "../engine/session";
import { type Host, PATHS } from "../host/host";
import { lock } from "../host/lock";
import { Failure, messageOf } from "../model/errors";
import type { ProfileSet } from "../model/profile";
import { quote, someOf } from "../model/text";
import { allocatedFromOldPool, type Allocation, allocationOf } from "./allocations";
import { type Api, ApiError, connect } from "./api";
import { ClaimReconciler, reconcileInputOf } from "./claim-reconciler";
import { healthOf } from "./health";
import { Informer } from "./informer";
import { publishInventory } from "./inventory";
import { digest } from "./names";
import {
  CLAIMS,
  type HostInventory,
  INVENTORIES,
  type ResourceClaim,
  type ResourceSlice,
  RESOURCE_SLICES,
} from "./objects";
import { counterSetsOf, poolOffers } from "./offers";
import { Plugin } from "./plugin";
import { isOurs, ownSlices, Publisher } from "./publisher";
import { slicesOf } from "./slices";

const AGENT_LOCK = `${PATHS.runFolder}/kubernetes.lock`;
/** How soon what failed is tried again, if nothing has changed. */
const RETRY_MS = 60_000;
/** A server that has only just come up denies everything, until it has read its roles. */
const SERVER_START_MS = 60_000;

const TIMING = { quietMs: 20, longestMs: 200 };

export interface AgentOptions {
  readonly node: string;
  readonly kubeletDir: string;
  /** Between scans of the host, for changes that were not made through vgpuctl. */
  readonly rescanMs: number;
  readonly env: NodeJS.ProcessEnv;
  readonly log: (line: string) => void;
  readonly signal: AbortSignal;
}

class Agent {
  private readonly scheduler = new PassScheduler(() => this.pass(), TIMING);
  private readonly wake = (): void => this.scheduler.wake();
  private readonly failure = new AbortController();
  private hasSynced = false;
  private tolerateErrorsUntil = 0;
  private readonly reconciler: ClaimReconciler;
  private readonly plugin: Plugin;
  private readonly claims: Informer<ResourceClaim, Allocation>;
  private readonly slices: Informer<ResourceSlice, ResourceSlice>;
  private readonly inventory: Informer<HostInventory, HostInventory>;
  private readonly publisher: Publisher;
  private reconciled = { state: "", files: "", dueAt: Infinity, troubles: [] as readonly string[] };
  private logged: readonly string[] = [];

  constructor(
    private readonly host: Host,
    private readonly api: Api,
    private readonly options: AgentOptions,
  ) {
    const { node, kubeletDir, log } = options;
    const changed = this.wake;
    this.reconciler = new ClaimReconciler(host, api, node, log);
    this.plugin = new Plugin(kubeletDir, this.reconciler, log);
    // Claims cannot be selected by node.
    this.claims = new Informer(api, { path: CLAIMS, keep: (claim) => allocationOf(claim, node), changed });
    this.slices = new Informer(api, {
      path: RESOURCE_SLICES,
      query: ownSlices(node),
      keep: (slice) => (isOurs(slice) ? slice : null),
      changed,
    });
    const query = { fieldSelector: `metadata.name=${node}` };
    this.inventory = new Informer(api, { path: INVENTORIES, query, keep: (inventory) => inventory, changed });
    this.publisher = new Publisher(api, node, this.slices);
  }

  async run(): Promise<void> {
    const { signal } = this.options;
    const records = this.host.files.path(PATHS.state);
    const ended = AbortSignal.any([signal, this.failure.signal]);
    fs.watchFile(records, { interval: 250 }, this.wake);
    for (const informer of [this.claims, this.slices, this.inventory]) void informer.follow(signal);
    this.wake();
    const polling = keepPolling(hostPolls(this.host), { changed: this.wake, failed: this.options.log }, ended);
    try {
      if (!ended.aborted) await once(ended, "abort");
      this.failure.signal.throwIfAborted();
    } finally {
      fs.unwatchFile(records, this.wake);
      await this.scheduler.stop();
      await polling;
      this.plugin.close();
    }
  }

  /** Syncs once, and returns the most milliseconds that may pass until the next sync. */
  private async pass(): Promise<number> {
    const { signal, rescanMs } = this.options;
    try {
      const notes = await this.sync();
      this.hasSynced ||= notes !== null;
      if (notes) this.logNew(notes);
      return Math.min(rescanMs, Math.max(TIMING.longestMs, this.reconciled.dueAt - performance.now()));
    } catch (error) {
      if (signal.aborted) return rescanMs;
      this.plugin.health.withdraw();
      if (error instanceof ApiError && error.transient) this.tolerateErrorsUntil = performance.now() + SERVER_START_MS;
      // An error before the first sync is a mistake in the setup, and ends the agent. Later ones are retried.
      if (this.hasSynced || (error instanceof ApiError && performance.now() < this.tolerateErrorsUntil))
        this.logNew([messageOf(error)]);
      else this.failure.abort(error);
      return rescanMs;
    }
  }

  /** Reconciles and publishes. Returns status lines for the log, or null if the watches have yet to start. */
  private async sync(): Promise<string[] | null> {
    const { host, publisher } = this;
    const { node } = this.options;
    if (!this.claims.values() || !this.slices.values()) return null;
    await publisher.probeIfDue();
    await this.plugin.listen();
    const declared = await loadProfiles(host);
    const view = await this.reconcile(declared);

    const { profiles } = declared;
    const allocations = this.claims.values() ?? [];
    const withheld = allocatedFromOldPool(allocations, node);
    const pooled = poolOffers(view.snapshot, profiles).filter(({ device }) => !withheld.has(device.uuid));
    const counterSets = counterSetsOf(node, view.snapshot, profiles, withheld);
    const { slices, format, notes } = await publisher.publish((wanted) => slicesOf(pooled, counterSets, wanted));
    const offered = slices.flatMap(({ devices = [] }) => devices.map(({ name }) => name));
    this.plugin.health.report(healthOf(node, view.snapshot, offered, allocations));

    const onDemand = profiles.filter(({ count }) => count === null).map(({ name }) => quote(name));
    const poolsOnly =
      "The cluster has no partitionable devices (the feature gate DRAPartitionableDevices), so only pools are offered." +
      (onDemand.length > 0 ? ` To offer ${someOf(onDemand)}, turn it on or set a count.` : "");
    return [
      `Publishing the vGPUs of ${node}.`,
      ...(format === "no-counters" ? [poolsOnly] : []),
      ...notes,
      ...(await this.publishInventory(view)),
      ...this.reconciled.troubles,
    ];
  }

  /** Returns why it has failed. Claims are served all the same, as when an image is upgraded before its manifests. */
  private async publishInventory(view: View): Promise<string[]> {
    try {
      const stored = this.inventory.values();
      if (stored) await publishInventory(this.api, this.options.node, view, stored[0]);
      return [];
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return [`This host is not up to date in list --cluster. ${error.message}`];
    }
  }

  /** Takes the lock only if something has changed, or has yet to succeed. Returns the host as it then is. */
  private async reconcile(declared: ProfileSet): Promise<View> {
    const view = await this.reconciler.observe();
    const allocations = this.claims.values();
    const files = digest([declared, view.config, view.configProblems]);
    const state = digest([files, allocations, reconcileInputOf(view.snapshot)]);
    // Neither a driver's upgrade nor the death of an MPS daemon shows in the snapshot.
    const needsRefresh = [...refreshesOf(this.host, view.config, "session")].some(({ routine }) => !routine);
    const isDue = needsRefresh || state !== this.reconciled.state || performance.now() >= this.reconciled.dueAt;
    if (!allocations || !isDue) return view;

    if (files !== this.reconciled.files) this.reconciler.pools.resetBackoff();
    const { troubles, dueMs } = await this.reconciler.reconcile(allocations);
    const dueAt = performance.now() + Math.min(dueMs, troubles.length > 0 ? RETRY_MS : Infinity);
    this.reconciled = { state, files, troubles, dueAt };
    return this.reconciler.observe();
  }

  /** Logs the notes that the last pass did not have. */
  private logNew(notes: readonly string[]): void {
    for (const note of notes) if (!this.logged.includes(note)) this.options.log(note);
    this.logged = notes;
  }
}

/** Runs until the signal. Its slices and reservations stay, so that a restart disturbs nothing. */
export async function runAgent(host: Host, options: AgentOptions): Promise<void> {
  requireRoot(host);
  const ending = new AbortController();
  const signal = AbortSignal.any([options.signal, ending.signal]);
  const agent = new Agent(host, await connect(options.env, signal), { ...options, signal });
  const taken = new Failure("inUse", "Another vgpuctl kubernetes agent runs on this host. Stop it first.");
  const unlock = await lock(host.files, AGENT_LOCK, { timeoutS: 2, taken });
  try {
    await agent.run();
  } finally {
    ending.abort();
    unlock();
  }
}
