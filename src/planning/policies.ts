import type { PolicyName } from "../model/profile";

/** A GPU that has room for the device being placed. */
export interface Candidate {
  /** From 0, empty, to 1. */
  readonly used: number;
  /** How many devices like this one still fit. */
  readonly room: number;
}

/** Negative if `a` is the better place. */
export type Policy = (a: Candidate, b: Candidate) => number;

// Fullest first, so that empty GPUs stay free for other sizes; of two empty ones, the smaller.
const pack: Policy = (a, b) => b.used - a.used || a.room - b.room;

const spread: Policy = (a, b) => a.used - b.used || b.room - a.room;

// Capacity leaves an exclusive device only empty GPUs, so it ranks them as pack does.
export const POLICIES: Readonly<Record<PolicyName, Policy>> = { pack, spread, exclusive: pack };
