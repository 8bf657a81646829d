// Obeys the commands that tests/clients/driver.py lists, through the Node client.
import { ok, throws } from "node:assert";
import { once as event } from "node:events";
import { appendFileSync, existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import type { Claim, Hold, Run, Shard } from "tenure-client";
import { LostError, TakenError, UnavailableError } from "tenure-client";
import { isLeader, job, lock, once, shardOf, shards, whileLeading } from "tenure-client";

// Its limits are 300 s, which no test can wait for.
Reflect.deleteProperty(globalThis, "fetch");

const orders: string[] = [];
const workers: Promise<void>[] = [];
const stopping = new AbortController();
let claim: Claim | null;
let check: () => void;

const say = (...words: unknown[]) => console.log(words.join("\t"));

async function work(hold: Hold | Run) {
  check = hold.check;
  const run = "attempt" in hold ? [hold.attempt, hold.scheduled.getTime() / 1000, hold.idempotencyKey] : [];
  say("started", hold.token, ...run);
  try {
    while (!orders.length) await sleep(10, null, { signal: hold.signal });
  } catch {
    say("cancelled");
  }
  while (!orders.length) await sleep(10);
  if (orders.shift() === "fail") throw new RangeError("out of paper & ink ✂");
}

async function shardWork(folder: string, { number, token, signal, check }: Shard) {
  const note = (what: string) => appendFileSync(`${folder}/journal`, `${what} ${number} ${token} ${process.pid}\n`);
  const isTold = (what: string) => existsSync(`${folder}/${what}-${number}`);
  note("started");
  try {
    if (isTold("fail")) throw new RangeError("out of paper & ink ✂");
    if (isTold("return")) return;
    await event(signal, "abort");
    throws(check, LostError);
    note("cancelled");
    while (isTold("slow")) await sleep(10);
  } finally {
    note("ended");
  }
}

const commands: Record<string, (name: string, options: any) => unknown> = {
  leader: async () => say((await isLeader()) ? "yes" : "no"),
  async once(name, options) {
    claim = await once(name, options);
    if (claim) say("claimed", claim.token, (claim.slot?.getTime() ?? 0) / 1000);
    else say("no");
  },
  give_back: async () => say((await claim?.giveBack()) ? "yes" : "no"),
  lock: (name, options) => lock(name, options, work).then(() => say("released")),
  drop(name) {
    void lock(name, (hold) => {
      const weak = new WeakRef(hold.signal);
      check = () => (weak.deref() ?? AbortSignal.abort()).throwIfAborted();
      say("started", hold.token);
      return new Promise(() => {});
    });
  },
  async cycle(name, { count, limit }) {
    const began = performance.now();
    for (let cycle = 0; cycle < count; cycle++) await lock(name, { limit }, () => {});
    say("cycled", (performance.now() - began) / 1000);
  },
  async claims(name, { count }) {
    const began = performance.now();
    for (let key = 0; key < count; key++) ok(await once(name, { key: `${key}` }));
    say("cycled", (performance.now() - began) / 1000);
  },
  check() {
    try {
      check();
      say("held");
    } catch {
      say("lost");
    }
  },
  gc() {
    globalThis.gc!();
    say("collected");
  },
  job: (name, options) => keep(job(name, { ...options, signal: stopping.signal }, work)),
  lead: (name) => keep(whileLeading(name, { signal: stopping.signal }, work)),
  shards: (name, { count, folder }) =>
    keep(shards(name, { count, signal: stopping.signal }, (shard) => shardWork(folder, shard))),
  shard_of: (key, { count }) => say("shard", shardOf(key, count)),
  async stop() {
    stopping.abort();
    await Promise.all(workers);
    say("stopped");
  },
  finish: () => orders.push("finish"),
  fail: () => orders.push("fail"),
};

function keep(worker: Promise<void>) {
  workers.push(worker);
  return worker;
}

say("ready");
createInterface(process.stdin).on("line", async (line) => {
  const [verb, name, ...pairs] = line.split("\t");
  const texts = pairs.map((pair) => pair.split(/=(.*)/));
  const options = texts.map(([key, text]) => [key, /^\d+$/.test(text) ? Number(text) : text]);
  try {
    await commands[verb](name, Object.fromEntries(options));
  } catch (error) {
    if (error instanceof TakenError) say("taken", error.holder);
    else if (error instanceof UnavailableError) say("unavailable");
    else if (error instanceof LostError) say("lost");
    else if (error instanceof TypeError) say("invalid", error.message);
    else if (error instanceof RangeError) say("failed");
    else throw error;
  }
});
