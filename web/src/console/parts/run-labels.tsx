// The ways in which a run is named and summed up on several pages.

import { duration } from "../../format";
import type { RunSummary, Scored } from "../run-types";
import { Badge } from "./basics";

const SHOWN_VALUES = 3;
const SHOWN_VALUE_CHARACTERS = 60;
/** Names in `metadata` that probably tell whose submission it is. */
const PERSON = /name|student|learner|user/i;

/** The end of the id, since ids made at about the same time start alike. */
export const shortRunId = (id: string) => id.slice(-8);

export const shortVersion = (version?: string) => version?.slice(0, 12);

export const between = (from: string | null, to: string | null) =>
  from && to ? duration(Date.parse(to) - Date.parse(from)) : undefined;

export const inWords = (name: string) => name.replaceAll("_", " ");

export const points = (value: number) => String(Math.round(value * 1000) / 1000);

export function scoreOf({ score, maxScore }: Scored): string | undefined {
  if (typeof score !== "number") return undefined;
  return typeof maxScore === "number" ? `${points(score)} / ${points(maxScore)}` : points(score);
}

/** `inNewTab` is for a page whose state Back would not bring back. Its opener hands the new tab the token. */
export function RunLink({ id, inNewTab }: { id: string; inNewTab?: boolean }) {
  return (
    <a class="id" href={`#/runs/${id}`} title={id} {...(inNewTab && { target: "_blank", rel: "opener" })}>
      {shortRunId(id)}
    </a>
  );
}

/** The values in a run's `metadata`, each with the path of its name. */
export function metadataValues(value: unknown, path = ""): [name: string, value: string][] {
  if (value === null || value === undefined) return [];
  if (typeof value !== "object") return [[path, String(value)]];
  return Object.entries(value).flatMap(([name, inner]) => metadataValues(inner, path ? `${path}.${name}` : name));
}

/** A run's key and a few values of its metadata. Those that `search` finds come first, and then a person's. */
export function Submitter({ run, search }: { run: RunSummary; search?: string }) {
  const rank = ([name, value]: [string, string]) =>
    search && value.toLowerCase().includes(search.toLowerCase()) ? 0 : PERSON.test(name) ? 1 : name ? 3 : 2;
  const values = [...metadataValues(run.key), ...metadataValues(run.metadata)].sort((a, b) => rank(a) - rank(b));
  if (values.length === 0) return <span class="muted">–</span>;
  return (
    <span class="submitter">
      {values.slice(0, SHOWN_VALUES).map(([name, value]) => (
        <bdi key={name} title={name || "key"}>
          {value.length > SHOWN_VALUE_CHARACTERS ? `${value.slice(0, SHOWN_VALUE_CHARACTERS)}…` : value}
        </bdi>
      ))}
    </span>
  );
}

/** The cells that every table of runs starts with, under `RUN_COLUMNS`. */
export function RunCells({ run, search }: { run: RunSummary; search?: string }) {
  return (
    <>
      <td>
        <RunLink id={run.id} />
      </td>
      <td title={run.error}>
        <Badge value={run.verdict ?? run.status} /> {run.retriedAs && <small class="unbroken">retried</small>}
      </td>
      <td data-label="Score" class="unbroken">
        {scoreOf(run) ?? "–"}
      </td>
      <td data-label="Student">
        <Submitter run={run} search={search} />
      </td>
    </>
  );
}

export const RUN_COLUMNS = ["Run", "Verdict", "Score", "Student"];
