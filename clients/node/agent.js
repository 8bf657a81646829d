// Requests to the agent. Not fetch, which gives up after 300 s, and closes a response when it is collected.
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { NoAnswer, TakenError, UnavailableError, warn } from "./errors.js";

/** @typedef {Record<string, unknown>} Params */
/** @typedef {{ms: number, signal?: AbortSignal, key?: string}} Limits */
/** @typedef {{response: http.IncomingMessage, sent: number}} Exchange */

// All in milliseconds.
export const TIMEOUT = 60_000; // For Redis to be able to tell. It outlasts a failover.
export const SLACK = 5000; // For the agent to answer, beyond any time that it was told to wait.
const RESTART = 5000; // For an agent that is down to come back.
const RECONNECT = 250;
export const POLL = 1000; // The longest that an idle worker takes to stop.
const LONGEST_TIMER = 2 ** 31 - 1; // A longer one fires at once.

// The global agent may have a proxy, a timeout or a limit on sockets.
const pool = new http.Agent({ keepAlive: true });

/** @type {(name: string, signal: AbortSignal | undefined, turn: () => Promise<void>) => Promise<void>} */
export async function repeat(name, signal, turn) {
  let complaint;
  while (!signal?.aborted) {
    try {
      await turn();
      complaint = undefined;
    } catch (error) {
      if (signal?.aborted) return;
      if (!(error instanceof UnavailableError || error instanceof TakenError)) throw error;
      if (complaint !== error.message) warn(name, "is waiting:", error.message);
      complaint = error.message;
      await sleep(RECONNECT);
    }
  }
}

/**
 * Rides out a restart of the agent. Each attempt is told what is left of `wait`.
 * @type {<T>(attempt: (left: number) => Promise<T>, wait: number, timeout: number, signal?: AbortSignal) => Promise<T>}
 */
export async function persist(attempt, wait, timeout, signal) {
  const waitEnds = performance.now() + wait;
  for (let giveUp; ; await sleep(RECONNECT)) {
    try {
      return await attempt(Math.max(waitEnds - performance.now(), 0));
    } catch (error) {
      signal?.throwIfAborted();
      giveUp ??= Math.min(Math.max(waitEnds, performance.now() + RESTART), waitEnds + timeout);
      if (!(error instanceof NoAnswer) || performance.now() >= giveUp) throw error;
    }
  }
}

/**
 * Resolves when the agent has begun to answer yes.
 * @type {(method: string, path: string, params: Params, limits: Limits) => Promise<Exchange>}
 */
export function send(method, path, params, { ms, signal, key }) {
  signal?.throwIfAborted();
  const address = process.env.TENURE_URL?.trim() || "http://localhost:4040";
  if (!/^http:\/\/[^/]/.test(address)) throw new TypeError("TENURE_URL must look like http://localhost:4040");
  const [url, query] = [new URL(address), new URLSearchParams()];
  for (const [name, value] of Object.entries(params)) if (value != null) query.set(name, String(value));
  const headers = key ? { "Idempotency-Key": key } : {};
  const sent = performance.now();
  const request = http.request(url, { method, path: `${path}?${query}`, headers, agent: pool });
  const hangUp = () => request.destroy(new Error("it is silent"));
  const timer = setTimeout(hangUp, Math.min(ms, LONGEST_TIMER));
  signal?.addEventListener("abort", hangUp);
  /** @type {Promise<Exchange>} */
  const answered = new Promise((resolve, reject) => {
    request.on("error", (/** @type {NodeJS.ErrnoException} */ cause) => {
      const noAnswer = new NoAnswer(`no agent answers at ${url.host}: ${cause.code ?? cause.message}`, { cause });
      reject(signal?.aborted ? signal.reason : noAnswer);
    });
    request.on("response", (response) => {
      const status = response.setEncoding("utf8").statusCode ?? 0;
      if (status < 300) resolve({ response, sent });
      else read(response).then((answer) => reject(refusal(status, answer)), reject);
    });
    request.end();
  });
  return answered.finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", hangUp);
  });
}

/** @type {(method: string, path: string, params: Params, limits: Limits) => Promise<any>} */
export async function ask(method, path, params, limits) {
  return read((await send(method, path, params, limits)).response);
}

/** @type {(response: http.IncomingMessage) => Promise<any>} */
function read(response) {
  return new Promise((resolve, reject) => {
    let text = "";
    response.on("data", (part) => (text += part)).on("end", () => resolve(parse(text)));
    response.on("error", (cause) => reject(new NoAnswer("the agent's answer broke off", { cause })));
  });
}

/** @param {string} text */
export function parse(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

/** @type {(status: number, answer: any) => Error} */
function refusal(status, { error = `the agent answered ${status}`, holder, reason }) {
  if (status === 409) return Object.assign(new TakenError(holder ? `${holder} has it` : error), { holder });
  return status < 500 ? new TypeError(error) : Object.assign(new UnavailableError(error), { reason });
}

/** @type {(kind: string, name: string) => string} */
export function pathOf(kind, name) {
  if (typeof name !== "string") throw new TypeError("the name must be a string");
  return `/${kind}/${encodeURIComponent(name)}`;
}
