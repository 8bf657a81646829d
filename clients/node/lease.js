import { setImmediate } from "node:timers/promises";
import { SLACK, parse, send } from "./agent.js";
import { NoAnswer, lose } from "./errors.js";

/** @import http from "node:http" */
/** @import * as api from "./index.js" */
/** @import { Exchange, Limits, Params } from "./agent.js" */

/** When work must stop, by this process's clock, unless a stream's next line gives more time. */
export class Deadline {
  #at = performance.now() + SLACK;
  #longest = 0;
  /** @type {NodeJS.Timeout | undefined} */ #timer;
  #sent;
  #expire;

  /**
   * @param {number} sent When the stream's request was.
   * @param {() => void} expire
   */
  constructor(sent, expire) {
    this.#sent = sent;
    this.#expire = expire;
  }

  /** @param {any} line */
  renew(line) {
    // The first bound holds however late the line is read; the second, however clocks drift.
    const expiry = Math.min(this.#sent + line.until_ms, performance.now() + line.expires_in_ms);
    this.#longest = Math.max(this.#longest, line.expires_in_ms);
    // The last tenth is for the work to stop in.
    this.#at = expiry - this.#longest / 10;
    this.watch();
  }

  watch() {
    this.unwatch();
    const look = async () => {
      await this.catchUp();
      if (this.#timer !== timer) return;
      if (this.isOverdue()) this.#expire();
      else this.watch();
    };
    const timer = setTimeout(look, Math.max(this.#at - performance.now(), 1));
    this.#timer = timer;
  }

  unwatch() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  isOverdue() {
    return performance.now() >= this.#at;
  }

  /** An agent that was slow to read the request would make every deadline seem that much earlier. */
  isLate() {
    return this.#at - performance.now() < (this.#longest * 2) / 3;
  }

  /** Reads the renewals that arrived while the event loop was blocked. Two turns of it include a whole poll. */
  async catchUp() {
    for (let turn = 0; turn < 2 && this.isOverdue(); turn++) await setImmediate();
  }
}

/** @type {(response: http.IncomingMessage, take: (line: any) => void, end: () => void) => void} */
export function readLines(response, take, end) {
  let unread = "";
  response.on("close", end).on("error", () => {});
  response.on("data", (text) => {
    const lines = (unread + text).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines) take(parse(line));
  });
}

/** A response that stays open for as long as a lease is held. Its socket keeps it from the garbage collector. */
export class Lease {
  token = 0;
  #loss = new AbortController();
  #deadline;
  /** @type {Lease | undefined} */ within;
  #response;

  /**
   * @param {Exchange} exchange
   * @param {AbortSignal} [signal]
   */
  constructor({ response, sent }, signal) {
    this.#deadline = new Deadline(sent, () => this.#lose("expired"));
    this.#response = response;
    this.signal = signal ? AbortSignal.any([this.#loss.signal, signal]) : this.#loss.signal;
  }

  /** @type {(path: string, params: Params, limits: Limits) => Promise<Lease>} */
  static async open(path, params, limits) {
    const lease = new Lease(await send("POST", path, params, limits), limits.signal);
    await new Promise((resolve) => {
      lease.#loss.signal.onabort = resolve;
      lease.#deadline.watch();
      readLines(lease.#response, (line) => resolve(lease.#take(line)), () => lease.#lose("the agent has gone"));
    });
    if (!lease.signal.aborted) return lease;
    lease.close();
    throw new NoAnswer("the lease ended as it was granted");
  }

  /** @param {any} line */
  #take(line) {
    if (this.#loss.signal.aborted) return;
    if (!line.until_ms) return this.#lose(line.reason ?? "the agent's answer cannot be read");
    this.#deadline.renew(line);
    this.token = line.token;
  }

  fresh() {
    if (!this.#deadline.isLate()) return this;
    this.close();
    throw new NoAnswer("the agent answered too late");
  }

  check = () => {
    this.within?.check();
    if (this.#deadline.isOverdue()) this.#lose("expired");
    this.signal.throwIfAborted();
  };

  /** @param {string} reason */
  #lose(reason) {
    this.#deadline.unwatch();
    lose(this.#loss, reason);
  }

  /** Throws unless it has lasted until now. */
  async confirm() {
    await this.#deadline.catchUp();
    this.check();
  }

  /** @type {<T>(work: (hold: api.Hold) => T) => Promise<Awaited<T>>} */
  async during(work) {
    try {
      const result = await work({ token: this.token, signal: this.signal, check: this.check });
      await this.confirm();
      return result;
    } catch (error) {
      // Node's own functions wrap the signal's reason in an AbortError.
      throw error instanceof Error && this.signal.aborted && error.cause === this.signal.reason ? error.cause : error;
    }
  }

  /** Until this, the connection stays open even after a loss, so the agent waits for the work to stop. */
  close() {
    this.#response.destroy();
    this.#lose("released");
  }

  [Symbol.dispose]() {
    this.close();
  }
}
