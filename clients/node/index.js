// index.d.ts documents the interface. There is no top-level await here, so `require` can load it too.
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { crc32 } from "node:zlib";
import { POLL, SLACK, TIMEOUT, ask, pathOf, persist, repeat } from "./agent.js";
import { LostError, TakenError, UnavailableError, ignoring, warn } from "./errors.js";
import { Lease } from "./lease.js";
import { Caller } from "./shards.js";
import { durations, millis, withZone } from "./times.js";

export { LostError, TakenError, UnavailableError };

/** @import * as api from "./index.js" */
/** @import { Params } from "./agent.js" */

const LEFT_TO_OTHERS = new Set(["standby", "not_ready", "shutting_down"]);

/** @type {typeof api.isLeader} */
export async function isLeader() {
  const asked = performance.now();
  try {
    const answer = await ask("GET", "/leader", {}, { ms: 1000 });
    return performance.now() < asked + answer.expires_in_ms;
  } catch (error) {
    if (error instanceof UnavailableError) return false;
    throw error;
  }
}

/** @type {typeof api.once} */
export async function once(name, { timeout = TIMEOUT, skew, every, keep, ...rest }) {
  const [path, patience] = [pathOf("once", name), millis(timeout)];
  const params = { ...withZone(rest), ...durations({ skew, every, keep, timeout }) };
  const limits = { ms: patience + SLACK, key: crypto.randomUUID() };
  try {
    const { token, slot } = await persist(() => ask("POST", path, params, limits), 0, patience);
    return { token, slot: slot ? new Date(slot) : null, giveBack: () => giveBack(name, token) };
  } catch (error) {
    if (error instanceof TakenError) return null;
    if (!(error instanceof UnavailableError)) throw error;
    if (!LEFT_TO_OTHERS.has(error.reason ?? "")) warn(name, "is skipped:", error.message);
    return null;
  }
}

/** @type {(name: string, token: number) => Promise<boolean>} */
async function giveBack(name, token) {
  const params = { token, ...durations({ timeout: TIMEOUT }) };
  try {
    await persist(() => ask("DELETE", pathOf("once", name), params, { ms: TIMEOUT + SLACK }), 0, TIMEOUT);
    return true;
  } catch (error) {
    warn(name, "could not be given back:", String(error));
    return false;
  }
}

/** @type {(name: string, ...rest: any[]) => Promise<any>} */
export async function lock(name, ...rest) {
  const hasWork = rest.length > 1 || typeof rest[0] === "function";
  const [{ wait = 0, timeout = TIMEOUT, signal, ...others }, work] = hasWork ? optionsAndWork(rest) : [rest[0] ?? {}];
  const attempt = (/** @type {number} */ left) => take(name, { ...others, wait: left, timeout }, signal);
  const lease = await persist(attempt, millis(wait), millis(timeout), signal);
  if (work) return lease.during(work).finally(() => lease.close());
  // To throw a loss that `check` has thrown already would hide it in a SuppressedError.
  let isTold = false;
  const check = () => {
    isTold = true;
    lease.check();
    isTold = false;
  };
  const dispose = async () => {
    using _ = lease;
    if (!isTold) await lease.confirm();
    isTold = true;
  };
  return { token: lease.token, signal: lease.signal, check, [Symbol.asyncDispose]: dispose };
}

/**
 * Other options go to the agent as they are, and it refuses an unknown one by name.
 * @type {(name: string, options: any, signal?: AbortSignal) => Promise<Lease>}
 */
async function take(name, { wait, timeout, lease, ...others }, signal) {
  const params = { ...others, hold: true, guarded: true, ...durations({ wait, timeout, lease }) };
  return (await Lease.open(pathOf("locks", name), params, { ms: wait + millis(timeout) + SLACK, signal })).fresh();
}

/** @type {(name: string, ...rest: any[]) => Promise<void>} */
export async function whileLeading(name, ...rest) {
  const [{ signal }, work] = optionsAndWork(rest);
  /** @param {api.Hold} hold */
  const lead = async (hold) => {
    try {
      await work(hold);
      if (!hold.signal.aborted) await new Promise((resolve) => hold.signal.addEventListener("abort", resolve));
    } catch (error) {
      if (!hold.signal.aborted && !(error instanceof LostError)) warn(name, "failed while leading:", error);
    }
  };
  const serveTerm = async () => {
    using term = (await Lease.open("/leader/hold", {}, { ms: Infinity, signal })).fresh();
    using held = await take(name, { wait: 0, timeout: POLL }, term.signal);
    held.within = term;
    await held.during(lead);
  };
  await repeat(name, signal, async () => {
    await serveTerm().catch(ignoring(TakenError, LostError));
    await sleep(POLL, undefined, { signal });
  });
}

/** @type {(name: string, ...rest: any[]) => Promise<void>} */
export async function job(name, ...rest) {
  const [{ signal, every, timeout, startingDeadline, jitter, lease, ...keys }, work] = optionsAndWork(rest);
  const params = { ...withZone(keys), ...durations({ every, timeout, startingDeadline, jitter, lease, wait: POLL }) };
  await repeat(name, signal, async () => {
    // It is never aborted, as a run that was on its way would be lost.
    const offer = await ask("POST", `${pathOf("jobs", name)}/next`, params, { ms: POLL + SLACK });
    if (offer.token) await perform(name, offer, work);
  });
}

/** @type {(name: string, offer: any, work: (run: api.Run) => unknown) => Promise<void>} */
async function perform(name, { token, attempt, scheduled, idempotency_key, expires_in_ms }, work) {
  const path = pathOf("jobs", name);
  // The agent takes a connection that closes before the report as an interruption.
  using run = await Lease.open(`${path}/renew`, { token, hold: true }, { ms: expires_in_ms });
  /** @type {Params} */
  let report = { token, outcome: "succeeded" };
  const details = { scheduled: new Date(scheduled), attempt, idempotencyKey: idempotency_key };
  try {
    await run.during((hold) => work({ ...hold, ...details }));
  } catch (error) {
    warn(name, "failed:", error);
    report = { token, outcome: "failed", detail: (error instanceof Error ? `${error}` : inspect(error)).slice(0, 200) };
  }
  // A TakenError means that the run has ended in another way.
  await persist(() => ask("POST", `${path}/finish`, report, { ms: TIMEOUT }), 0, TIMEOUT).catch(ignoring(TakenError));
}

/** @type {(name: string, ...rest: any[]) => Promise<void>} */
export async function shards(name, ...rest) {
  const [{ signal, ...params }, work] = optionsAndWork(rest);
  await new Caller(name, params, work, signal).run();
}

/** @type {typeof api.shardOf} */
export function shardOf(key, count) {
  if (typeof key !== "string" || !key.isWellFormed()) throw new TypeError("the key must be a well-formed string");
  if (!Number.isInteger(count) || count < 1) throw new TypeError("count must be a whole number, and at least 1");
  return crc32(key) % count;
}

/** @type {(rest: any[]) => [any, (hold: any) => unknown]} */
function optionsAndWork(rest) {
  const [options, work] = rest.length > 1 ? rest : [{}, rest[0]];
  if (typeof work !== "function") throw new TypeError("the last argument must be the function that does the work");
  return [options ?? {}, work];
}
