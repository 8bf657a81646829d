export class TakenError extends Error {
  name = "TakenError";
  /** @type {string | undefined} */ holder;
}

export class UnavailableError extends Error {
  name = "UnavailableError";
  /** @type {string | undefined} */ reason;
}

export class LostError extends Error {
  name = "LostError";
}

/** It is worth asking again. */
export class NoAnswer extends UnavailableError {}

/** @type {(loss: AbortController, reason: string) => void} */
export function lose(loss, reason) {
  if (!loss.signal.aborted) loss.abort(new LostError(`the lease was lost: ${reason}`));
}

/** @type {(...kinds: Function[]) => (error: unknown) => void} */
export function ignoring(...kinds) {
  return (error) => {
    if (!kinds.some((kind) => error instanceof kind)) throw error;
  };
}

/** @type {(name: string, what: string, cause: unknown) => void} */
export function warn(name, what, cause) {
  console.warn("tenure: %j %s", name, what, cause);
}
