// Durations and time zones, as the agent takes them.
import { inspect } from "node:util";

/** @import * as api from "./index.js" */
/** @import { Params } from "./agent.js" */

const UNITS = /** @type {Record<string, number>} */ ({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 });

/** @param {api.Duration} duration */
export function millis(duration) {
  if (typeof duration === "number" && duration >= 0 && duration < Infinity) return duration;
  const [text, part] = [String(duration).trim().toLowerCase(), /(\d+(?:\.\d+)?) *(ms|s|m|h|d) */g];
  if (text !== "0" && (!text || text.replace(part, ""))) {
    throw new TypeError(`${inspect(duration)} is not a duration, such as 500, "5s" or "1h30m"`);
  }
  return [...text.matchAll(part)].reduce((sum, [, count, unit]) => sum + Number(count) * UNITS[unit], 0);
}

/** @param {Record<string, api.Duration | undefined>} spans */
export function durations(spans) {
  const text = (/** @type {unknown} */ span) => (typeof span === "number" ? `${Math.round(millis(span))}ms` : span);
  return Object.fromEntries(Object.entries(spans).map(([name, span]) => [name, text(span)]));
}

/**
 * Adds the local zone to a schedule, unless the caller or the expression names another.
 * @param {Params} params
 */
export function withZone(params) {
  if (!params.cron || params.tz || params.timeZone || String(params.cron).includes("TZ=")) return params;
  return { ...params, tz: localZone() };
}

function localZone() {
  const name = Intl.DateTimeFormat().resolvedOptions().timeZone;
  // For TZ=GMT+8, the name that Intl gives and the clock that Date keeps have opposite signs.
  if (name && !/^(Etc\/Unknown|GMT[+-])/.test(name)) return name;
  const year = new Date().getFullYear();
  const [winter, summer] = [0, 6].map((month) => new Date(year, month).toTimeString().slice(12, 17));
  if (winter === summer) return winter === "+0000" ? "UTC" : `${winter.slice(0, 3)}:${winter.slice(3)}`;
  throw new TypeError("the local time zone has no name; pass tz, or set TZ to a name such as Europe/Paris");
}
