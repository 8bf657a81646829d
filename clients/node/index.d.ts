/// <reference lib="esnext.disposable" />

/**
 * Locks, claims, leadership, jobs and shards from the Tenure agent in this pod.
 *
 * The agent is at TENURE_URL, by default http://localhost:4040. A request that it refuses as wrong rejects with a
 * TypeError.
 */

/** Text such as "1h30m", or a number of milliseconds. */
export type Duration = string | number;

/** Whether this pod leads at this moment. False if the agent is down, or is silent for a second. */
export function isLeader(): Promise<boolean>;

/** Give one of `cron`, `every` and `key`. */
export interface OnceOptions {
  cron?: string;
  /** By default the local zone. */
  tz?: string;
  /** How early a call still means the coming time of `cron`. */
  skew?: Duration;
  every?: Duration;
  key?: string;
  /** How long `key` is remembered. By default a day. */
  keep?: Duration;
  /** How long to wait while Redis cannot tell. By default a minute. */
  timeout?: Duration;
}

export interface Claim {
  /** A fencing token. */
  readonly token: number;
  /** The scheduled time, for a `cron` claim. */
  readonly slot: Date | null;
  /** Lets another caller try, as after a failure. False if the claim has ended, or nobody can tell. */
  giveBack(): Promise<boolean>;
}

/**
 * A claim for one caller in the group, for each time in `cron`, period of `every`, or `key`. Null for the rest.
 * If nobody can tell, it logs a warning and gives null.
 */
export function once(name: string, options: OnceOptions): Promise<Claim | null>;

/** A lease that the agent renews for this process. */
export interface Hold {
  /** A fencing token. */
  readonly token: number;
  /** Aborts when the work must stop. Pass it to whatever the work waits for. */
  readonly signal: AbortSignal;
  /** Throws once the work must stop, even if the event loop has been too busy to abort `signal`. */
  check(): void;
}

export interface LockOptions {
  /** How long to wait for the holder. By default not at all. */
  wait?: Duration;
  /** How many callers can hold it at once. If the name is in use with another limit, that is a TypeError. */
  limit?: number;
  /** The longest stall that the lock outlasts, and how long it stays taken if this pod dies. */
  lease?: Duration;
  /** How long to wait beyond `wait` while Redis cannot tell. By default a minute. */
  timeout?: Duration;
  /** Ends the wait, or aborts the work's signal. */
  signal?: AbortSignal;
}

/**
 * Holds a lock until `work` has settled, and gives its result.
 * Rejects with TakenError or UnavailableError if the work did not start, and with LostError if the lock did not last.
 */
export function lock<T>(name: string, work: (lock: Hold) => T): Promise<Awaited<T>>;
export function lock<T>(name: string, options: LockOptions, work: (lock: Hold) => T): Promise<Awaited<T>>;
/** For `await using`, which holds the lock until its block ends, and then throws if the lock did not last. */
export function lock(name: string, options?: LockOptions): Promise<Hold & AsyncDisposable>;

export interface LeaderOptions {
  /** Aborts the work's signal, and ends the call once the work has settled. */
  signal?: AbortSignal;
}

/**
 * Calls `work` each time that this pod comes to lead, and again after it throws.
 * It also holds the lock `name`, so only one of the pod's processes is called.
 */
export function whileLeading(name: string, work: (hold: Hold) => unknown): Promise<void>;
export function whileLeading(name: string, options: LeaderOptions, work: (hold: Hold) => unknown): Promise<void>;

/** Give one of `cron` and `every`. */
export interface JobOptions {
  cron?: string;
  /** By default the local zone. */
  tz?: string;
  every?: Duration;
  retries?: number;
  timeout?: Duration;
  onTimeout?: "wait" | "abandon";
  catchUp?: "latest" | "all";
  startingDeadline?: Duration;
  jitter?: Duration;
  lease?: Duration;
  suspend?: boolean;
  leaderOnly?: boolean;
  /** Takes no more runs, and ends the call once an open run has finished. */
  signal?: AbortSignal;
}

/** One attempt at one scheduled time of a job. */
export interface Run extends Hold {
  readonly scheduled: Date;
  /** 1, then 2 for the first retry. */
  readonly attempt: number;
  /** The same in a retry. */
  readonly idempotencyKey: string;
}

/** Defines a job, and calls `work` for each run that this process gets. If it throws, the run has failed. */
export function job(name: string, options: JobOptions, work: (run: Run) => unknown): Promise<void>;

export interface ShardOptions {
  /** How many shards the set has, from 1 to 4096. */
  count: number;
  /** Aborts each shard's signal, and ends the call once all of the work has settled. */
  signal?: AbortSignal;
}

/** One shard while this process owns it. */
export interface Shard extends Hold {
  /** From 0 to `count - 1`. */
  readonly number: number;
}

/**
 * Calls `work` for each shard that this process owns, and aborts its signal when the shard must move.
 * If the work settles sooner, it is called again.
 */
export function shards(name: string, options: ShardOptions, work: (shard: Shard) => unknown): Promise<void>;

/** The shard, of `count`, that `key` belongs to. Every Tenure client gives the same. */
export function shardOf(key: string, count: number): number;

/** Another caller has the lock. */
export class TakenError extends Error {
  /** The agent of that caller. */
  holder?: string;
}

/** Nobody can tell, as the agent or Redis is away. */
export class UnavailableError extends Error {
  /** The agent's, if it gave one. */
  reason?: string;
}

/** The lock, the run, the shard or the leadership is no longer held, so the work must stop. */
export class LostError extends Error {}
