import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { POLL, SLACK, ask, pathOf, repeat, send } from "./agent.js";
import { NoAnswer, lose, warn } from "./errors.js";
import { Deadline, readLines } from "./lease.js";

/** @import * as api from "./index.js" */
/** @import { Params } from "./agent.js" */
/** @typedef {{number: number, token: number, loss: AbortController}} Owned */

const MOST_CONFIRMED = 500; // Shards in one request.

/** This process's part in one set of shards. */
export class Caller {
  /** @type {Map<number, Owned>} */ #owned = new Map();
  /**
   * For each number, owned or not. It resolves once no function is at work on it, under any token so far.
   * @type {Map<number, Promise<void>>}
   */
  #stopped = new Map();
  /** @type {Owned[]} */ #unconfirmed = [];
  /** @type {string | undefined} */ #refusal;
  #isConfirming = false;
  #hasReturned = false;
  #name;
  #path;
  #params;
  #work;
  #signal;

  /**
   * @param {string} name
   * @param {Params} params
   * @param {(shard: api.Shard) => unknown} work
   * @param {AbortSignal} [signal]
   */
  constructor(name, params, work, signal) {
    this.#name = name;
    this.#path = pathOf("shards", name);
    this.#params = { ...params, hold: true };
    this.#work = work;
    this.#signal = signal;
  }

  async run() {
    await repeat(this.#name, this.#signal, () => this.#follow()).finally(() => this.#idle());
  }

  #idle() {
    return Promise.all(this.#stopped.values());
  }

  /** Reads one stream until it breaks, or until every function has returned after a stop. */
  async #follow() {
    const { response, sent } = await send("POST", this.#path, this.#params, { ms: SLACK, signal: this.#signal });
    const deadline = new Deadline(sent, () => this.#expire());
    const end = Promise.withResolvers();
    let isFirst = true;

    const take = (/** @type {any} */ line) => {
      if (response.destroyed) return;
      if (!Array.isArray(line.shards)) return hangUp("the agent's answer cannot be read");
      this.#giveUpAllBut(line);
      if (!line.shards.length) return;
      deadline.renew(line);
      if (isFirst && deadline.isLate()) return hangUp("the agent answered too late");
      isFirst = false;
      if (deadline.isOverdue()) return;
      for (const { shard, token } of line.shards) if (!this.#owned.has(shard)) this.#own(shard, token, deadline);
    };
    const hangUp = (/** @type {string} */ reason) => {
      response.destroy();
      end.reject(new NoAnswer(reason));
    };
    const stop = () => {
      for (const { loss } of this.#owned.values()) lose(loss, "this process is stopping");
      this.#idle().then(end.resolve);
    };

    readLines(response, take, () => hangUp("the agent has gone"));
    if (this.#signal?.aborted) stop();
    this.#signal?.addEventListener("abort", stop);
    try {
      await end.promise;
    } finally {
      this.#signal?.removeEventListener("abort", stop);
      deadline.unwatch();
      this.#loseAll("the agent has gone");
      response.destroy();
    }
  }

  /** @param {{shards: {shard: number, token: number}[], error?: string}} line */
  #giveUpAllBut({ shards, error }) {
    if (error && error !== this.#refusal) warn(this.#name, "is waiting:", error);
    this.#refusal = error;
    const tokens = new Map(shards.map(({ shard, token }) => [shard, token]));
    for (const shard of this.#owned.values()) {
      if (tokens.get(shard.number) === shard.token) continue;
      this.#owned.delete(shard.number);
      lose(shard.loss, "the shard is moving");
      this.#stopped.get(shard.number)?.then(() => this.#confirm(shard));
    }
  }

  /** @type {(number: number, token: number, deadline: Deadline) => void} */
  #own(number, token, deadline) {
    const shard = { number, token, loss: new AbortController() };
    const previous = this.#stopped.get(number) ?? Promise.resolve();
    this.#owned.set(number, shard);
    this.#stopped.set(number, previous.then(() => this.#keepWorking(shard, deadline)));
  }

  /** @type {(shard: Owned, deadline: Deadline) => Promise<void>} */
  async #keepWorking({ number, token, loss: { signal } }, deadline) {
    const isHeld = () => {
      if (!signal.aborted && deadline.isOverdue()) this.#expire();
      return !signal.aborted;
    };
    const check = () => {
      if (!isHeld()) throw signal.reason;
    };
    const work = this.#work;
    for (;;) {
      await deadline.catchUp();
      if (!isHeld() || this.#signal?.aborted) return;
      try {
        await work({ number, token, signal, check });
        if (!signal.aborted && !this.#hasReturned) {
          warn(this.#name, `returned while it owns shard ${number},`, "so it is called again");
          this.#hasReturned = true;
        }
      } catch (error) {
        if (!signal.aborted) warn(this.#name, `failed on shard ${number}:`, error);
      }
      await sleep(POLL, undefined, { signal }).catch(() => {});
    }
  }

  #expire() {
    if (this.#owned.size) warn(this.#name, "is waiting:", "its shards were not renewed in time");
    this.#loseAll("expired");
  }

  /**
   * Confirms none, so a later line may list one again under the same token.
   * @param {string} reason
   */
  #loseAll(reason) {
    const lost = [...this.#owned.values()];
    this.#owned.clear();
    for (const { loss } of lost) lose(loss, reason);
  }

  /** @param {Owned} shard */
  async #confirm(shard) {
    this.#unconfirmed.push(shard);
    if (this.#isConfirming) return;
    this.#isConfirming = true;
    // Others that stop in this turn of the event loop join the batch.
    await setImmediate();
    while (this.#unconfirmed.length) {
      for (const [token, batch] of Map.groupBy(this.#unconfirmed.splice(0, MOST_CONFIRMED), (each) => each.token)) {
        const shards = batch.map((each) => each.number).join();
        // A shard that is not confirmed moves at its deadline.
        await ask("DELETE", this.#path, { token, shards }, { ms: SLACK }).catch(() => {});
      }
    }
    this.#isConfirming = false;
  }
}
