// An environment as the form holds it, and the way back to a request.

import type { Environment } from "../types";
import { type Field, LABELS } from "./environment-terms";
import { instantsAt, type Moment, momentOf, timeZone } from "./environment-times";

export const NUMBERS = [
  "prewarmingPoolSize",
  "maxPoolSize",
  "maxRunners",
  "claimTimeout",
  "maxLeaseTime",
  "cpuLimit",
  "memoryLimit",
  "pidsLimit",
  "diskLimit",
] as const;

export type TextField = Exclude<Field, "networkAccess" | "warmUp">;
export type Window = { from: Moment; until: Moment; poolSize: string };
export type Draft = Record<TextField, string> & { networkAccess: boolean; warmUp: Window[] };

export function toDraft(environment: Environment): Draft {
  const numbers = Object.fromEntries(NUMBERS.map((field) => [field, String(environment[field] ?? "")]));
  return {
    ...(numbers as Record<(typeof NUMBERS)[number], string>),
    id: String(environment.id),
    name: environment.name ?? "",
    image: environment.image,
    networkAccess: environment.networkAccess,
    exposedPorts: environment.exposedPorts.join(", "),
    placement: environment.placement ? JSON.stringify(environment.placement, null, 2) : "",
    warmUp: (environment.warmUp ?? []).map(({ from, until, poolSize }) => ({
      from: momentOf(from),
      until: momentOf(until),
      poolSize: String(poolSize),
    })),
  };
}

// Only what cannot be sent is refused here, and in the server's form. The rules are the server's.
function whole(field: string, text: string): number {
  if (!/^\s*\d{1,15}\s*$/.test(text)) throw new Error(`${field}: must be a whole number`);
  return Number(text);
}

/** A time that was not edited is sent as it came, so one in a repeated hour does not move. */
function time(field: string, { clock, instant }: Moment): string {
  const found = instant ?? instantsAt(clock)[0];
  if (found) return found;
  throw new Error(`${field}: ${clock ? `there is no such time in ${timeZone()}` : "needs a date and a time"}`);
}

function placement(text: string): unknown {
  try {
    return text.trim() ? JSON.parse(text) : null;
  } catch (error) {
    throw new Error(`placement: is not JSON (${(error as Error).message})`);
  }
}

/** An empty field is sent as `null`, which clears it. Fields that the form lacks are left out, which keeps them. */
export function toRequest(draft: Draft) {
  const warmUp = draft.warmUp.map(({ from, until, poolSize }, index) => ({
    from: time(`warmUp[${index}].from`, from),
    until: time(`warmUp[${index}].until`, until),
    poolSize: whole(`warmUp[${index}].poolSize`, poolSize),
  }));
  return {
    id: whole("id", draft.id),
    name: draft.name.trim() || null,
    image: draft.image.trim(),
    ...Object.fromEntries(NUMBERS.map((field) => [field, draft[field].trim() ? whole(field, draft[field]) : null])),
    networkAccess: draft.networkAccess,
    exposedPorts: (draft.exposedPorts.match(/[^\s,]+/g) ?? []).map((port) => whole("exposedPorts", port)),
    warmUp: warmUp.length > 0 ? warmUp : null,
    placement: placement(draft.placement),
  };
}

export type UpdateRequest = ReturnType<typeof toRequest>;

/** The fields in which two drafts differ. */
export const differences = (a: Draft, b: Draft) =>
  (Object.keys(LABELS) as Field[]).filter((field) => JSON.stringify(a[field]) !== JSON.stringify(b[field]));

/** `theirs`, with the edits that led from `base` to `mine`. */
export function merge(base: Draft, mine: Draft, theirs: Draft): Draft {
  return { ...theirs, ...Object.fromEntries(differences(base, mine).map((field) => [field, mine[field]])) };
}
