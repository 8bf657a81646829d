import { setImmediate } from "node:timers/promises";
import { SLACK, parse, send } from "./agent.js";
import { LostError, NoAnswer } from "./errors.js";

/** @import http from "node:http" */
/** @import * as api from "./index.js" */
/** @import { Limits, Params } from "./agent.js" */

/** A response that stays open for as long as a lease is held. Its socket keeps it from the garbage collector. */
export class Lease {
  token = 0;
  #loss = new AbortController();
  #deadline = performance.now() + SLACK;
  #longest = 0;
  /** @type {NodeJS.Timeout | undefined} */ #timer;
  /** @type {Lease | undefined} */ within;
  #response;

  /**
   * @param {http.IncomingMessage} response
   * @param {AbortSignal} [signal]
   */
  constructor(response, signal) {
    this.#response = response;
    this.signal = signal ? AbortSignal.any([this.#loss.signal, signal]) : this.#loss.signal;
  }

  /** @type {(path: string, params: Params, limits: Limits) => Promise<Lease>} */
  static async open(path, params, limits) {
    const { response, sent } = await send("POST", path, params, limits);
    const lease = new Lease(response, limits.signal);
    let unread = "";
    await new Promise((resolve) => {
      lease.#loss.signal.onabort = resolve;
      lease.#watch();
      response.on("close", () => lease.#lose("the agent has gone")).on("error", () => {});
      response.on("data", (text) => {
        const lines = (unread + text).split("\n");
        unread = lines.pop() ?? "";
        for (const line of lines) resolve(lease.#take(parse(line), sent));
      });
    });
    if (!lease.signal.aborted) return lease;
    lease.close();
    throw new NoAnswer("the lease ended as it was granted");
  }

  /** @type {(line: any, sent: number) => void} */
  #take(line, sent) {
    if (!line.until_ms) return this.#lose(line.reason ?? "the agent's answer cannot be read");
    // The first bound holds however late the line is read; the second, however clocks drift.
    const expiry = Math.min(sent + line.until_ms, performance.now() + line.expires_in_ms);
    this.#longest = Math.max(this.#longest, line.expires_in_ms);
    // The last tenth is for the work to stop in.
    this.#deadline = expiry - this.#longest / 10;
    this.token = line.token;
    this.#watch();
  }

  #watch() {
    clearTimeout(this.#timer);
    if (this.#loss.signal.aborted) return;
    const look = () => this.#catchUp().then(() => (this.#isOverdue() ? this.#lose("expired") : this.#watch()));
    this.#timer = setTimeout(look, Math.max(this.#deadline - performance.now(), 1));
  }

  #isOverdue() {
    return performance.now() >= this.#deadline;
  }

  /** Reads the renewals that arrived while the event loop was blocked. Two turns of it include a whole poll. */
  async #catchUp() {
    for (let turn = 0; turn < 2 && this.#isOverdue(); turn++) await setImmediate();
  }

  /** An agent that was slow to read the request would make every deadline seem that much earlier. */
  fresh() {
    if (this.#deadline - performance.now() >= (this.#longest * 2) / 3) return this;
    this.close();
    throw new NoAnswer("the agent answered too late");
  }

  check = () => {
    this.within?.check();
    if (this.#isOverdue()) this.#lose("expired");
    this.signal.throwIfAborted();
  };

  /** @param {string} reason */
  #lose(reason) {
    clearTimeout(this.#timer);
    if (!this.#loss.signal.aborted) this.#loss.abort(new LostError(`the lease was lost: ${reason}`));
  }

  /** Throws unless it has lasted until now. */
  async confirm() {
    await this.#catchUp();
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
