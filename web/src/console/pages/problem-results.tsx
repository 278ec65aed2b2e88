// A problem's results: their spread, and the latest run of each submission.

import type { ComponentChildren } from "preact";
import { count } from "../../format";
import { Ago, Badge, Card, Empty, Table } from "../parts/basics";
import { Pager, SearchBox, Select } from "../parts/controls";
import { inWords, metadataValues, points, RUN_COLUMNS, RunCells, shortVersion } from "../parts/run-labels";
import { useQuery } from "../route";
import { type ProblemResult, RUN_STATUSES, VERDICTS } from "../run-types";
import { histogram, mean, median } from "./problem-spread";

const PAGE_SIZE = 50;
const OUTCOMES = [...VERDICTS, ...RUN_STATUSES];

type Order = (a: ProblemResult, b: ProblemResult) => number;
const ORDERS: [value: string, label: string, compare: Order][] = [
  ["", "Newest first", (a, b) => Date.parse(b.submittedAt) - Date.parse(a.submittedAt)],
  ["best", "Best score first", (a, b) => (b.score ?? -Number.MAX_VALUE) - (a.score ?? -Number.MAX_VALUE)],
  ["worst", "Worst score first", (a, b) => (a.score ?? Number.MAX_VALUE) - (b.score ?? Number.MAX_VALUE)],
];

const outcomeOf = (result: ProblemResult) => result.verdict ?? result.status;

function Bars({ title, about, bars }: { title: string; about: string; bars: [ComponentChildren, number][] }) {
  const longest = Math.max(...bars.map(([, value]) => value));
  return (
    <section class="card plot" aria-label={title}>
      <h2>{title}</h2>
      <p class="muted">{about}</p>
      <ul class="spread">
        {bars.map(([label, value], index) => (
          <li key={index}>
            <span>{label}</span> <span class="length" style={{ width: `${(100 * value) / longest}%` }} />{" "}
            <span>{value.toLocaleString()}</span>
          </li>
        ))}
      </ul>
    </section>
  );
}

export function Spread({ results }: { results: ProblemResult[] }) {
  const scores = results.flatMap(({ score }) => score ?? []);
  const maxScore = results.reduce((most, { maxScore }) => Math.max(most, maxScore ?? 0), 0);
  const outcomes = OUTCOMES.map((name) => [name, results.filter((it) => outcomeOf(it) === name).length] as const);
  const average = `Mean ${points(mean(scores))}, median ${points(median(scores))}`;
  return (
    <div class="halves">
      <Bars
        title="Verdicts"
        about={`The latest run of each of ${count(results.length, "submission")}`}
        bars={outcomes.filter(([, number]) => number > 0).map(([name, number]) => [<Badge value={name} />, number])}
      />
      <Bars
        title="Scores"
        about={scores.length === 0 ? "None yet" : `${average}${maxScore ? `, out of ${points(maxScore)}` : ""}`}
        bars={histogram(scores, maxScore)
          .reverse()
          .map(({ from, to, count }) => [from === to ? points(from) : `${points(from)} to ${points(to)}`, count])}
      />
    </div>
  );
}

/** `version` is the problem's newest. */
export function Results({ results, version }: { results: ProblemResult[]; version?: string }) {
  const [query, setQuery] = useQuery();
  const [search, outcome, order] = [query.get("search") ?? "", query.get("verdict") ?? "", query.get("order") ?? ""];
  const wanted = search.trim().toLowerCase();
  const isFound = ({ key, metadata }: ProblemResult) =>
    !wanted || metadataValues([key, metadata]).some(([, value]) => value.toLowerCase().includes(wanted));
  const found = results
    .filter((result) => (!outcome || outcomeOf(result) === outcome) && isFound(result))
    .sort(ORDERS.find(([name]) => name === order)?.[2]);
  const pages = Math.ceil(found.length / PAGE_SIZE);
  const page = Math.max(1, Math.min(Number.parseInt(query.get("page") ?? "", 10) || 1, pages));
  const turn = (to: number) => to >= 1 && to <= pages && (() => setQuery({ page: String(to) }));
  const present = OUTCOMES.filter((name) => results.some((result) => outcomeOf(result) === name));
  return (
    <Card title="Results" tools={<span class="muted">{count(found.length, "submission")}</span>}>
      <div class="filters">
        <SearchBox
          label="Search"
          placeholder="A student's name or a key"
          value={search}
          changed={(search) => setQuery({ search, page: "" }, "replace")}
        />
        <Select
          label="Verdict"
          value={outcome}
          options={[["", "All verdicts"], ...present.map((name) => [name, inWords(name)] as const)]}
          changed={(verdict) => setQuery({ verdict, page: "" })}
        />
        <Select
          label="Order"
          value={order}
          options={ORDERS.map(([value, label]) => [value, label])}
          changed={(order) => setQuery({ order, page: "" })}
        />
      </div>
      {pages > 1 && <Pager label={`Page ${page} of ${pages}`} previous={turn(page - 1)} next={turn(page + 1)} />}
      {found.length === 0 ? (
        <Empty icon="runs" title="No submission matches these filters" />
      ) : (
        <Table columns={[...RUN_COLUMNS, "Submitted", "Version"]}>
          {found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map((result) => (
            <tr key={result.id}>
              <RunCells run={result} search={wanted} />
              <td data-label="Submitted">
                <Ago time={result.submittedAt} />
              </td>
              <td data-label="Version">
                {result.problemVersion === version ? "newest" : <code>{shortVersion(result.problemVersion)}</code>}
              </td>
            </tr>
          ))}
        </Table>
      )}
    </Card>
  );
}
