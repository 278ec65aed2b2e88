// Times as the form shows them: on the clock of the browser's time zone, which can name two instants or none.

const DAY_MS = 86_400_000;

/** What a field shows, and which instant is meant if that is known. */
export interface Moment {
  clock: string;
  instant?: string;
}

export const timeZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

const offsetMs = (time: number) => -60_000 * new Date(time).getTimezoneOffset();

/** `clock` is as `<input type="datetime-local">` takes it. */
export function momentOf(instant: string): Moment {
  const time = Date.parse(instant);
  return { clock: new Date(time + offsetMs(time)).toISOString().slice(0, 19), instant };
}

/** The instants at which clocks show this: two in the hour that a clock change repeats, none in the one that it skips. */
export function instantsAt(clock: string): string[] {
  const asUtc = Date.parse(`${clock}Z`);
  const candidates = new Set([asUtc - DAY_MS, asUtc + DAY_MS].map((near) => asUtc - offsetMs(near)));
  return [...candidates].filter((time) => time + offsetMs(time) === asUtc).map((time) => new Date(time).toISOString());
}

/** Such as "GMT+2". */
export function offsetName(instant: string): string {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "shortOffset" }).formatToParts(new Date(instant));
  return parts.find(({ type }) => type === "timeZoneName")?.value ?? "";
}

const FORMAT = { year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit" } as const;

/** With the zone's name. */
export const inLocalTime = (instant: string) =>
  new Date(instant).toLocaleString(undefined, { ...FORMAT, timeZoneName: "short" });
