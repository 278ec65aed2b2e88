// An environment as the form holds it, and the way back to a request.

import type { Environment } from "../types";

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
const TEXTS = ["id", "name", "image", "exposedPorts", "placement"] as const;

export type TextField = (typeof NUMBERS)[number] | (typeof TEXTS)[number];
export type Window = Record<"from" | "until" | "poolSize", string>;
export type Draft = Record<TextField, string> & { networkAccess: boolean; warmUp: Window[] };

/** As `<input type="datetime-local">` takes it. */
export function localTime(time: string | number): string {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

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
      from: localTime(from),
      until: localTime(until),
      poolSize: String(poolSize),
    })),
  };
}

// Only what cannot be sent is refused here, and in the server's form. The rules are the server's.
function whole(field: string, text: string): number {
  if (!/^\s*\d{1,15}\s*$/.test(text)) throw new Error(`${field}: must be a whole number`);
  return Number(text);
}

function time(text: string): string {
  if (Number.isNaN(Date.parse(text))) throw new Error("warmUp: each window needs both of its times");
  return new Date(text).toISOString();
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
    from: time(from),
    until: time(until),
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

/** The field that an error starts with, and what to say beside it. */
export function locate(message: string): { field: string; problem: string } | undefined {
  const [, field = "", inside, problem = ""] = message.match(/^(\w+)([.[]\S*?)?:? (.*)$/s) ?? [];
  if (![...NUMBERS, ...TEXTS, "networkAccess", "warmUp"].includes(field)) return undefined;
  return { field, problem: inside || !message.startsWith(`${field}:`) ? message : problem };
}
