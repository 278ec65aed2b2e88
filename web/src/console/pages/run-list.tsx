// The list of runs. Its filters and its page are in the address.

import { get, listEnvironments, nameOf } from "../api";
import { useLoad } from "../hooks";
import { Ago, Card, Empty, Table, When } from "../parts/basics";
import { Pager, SearchBox, Select } from "../parts/controls";
import { between, inWords, RUN_COLUMNS, RunCells } from "../parts/run-labels";
import { useQuery } from "../route";
import { RUN_STATUSES, type RunPage, type RunSummary, VERDICTS } from "../run-types";
import { listProblems } from "./problems";

const PAGE_SIZE = 50;
/** Each filter's name in the address, and in the API. */
const FILTERS = {
  search: "search",
  verdict: "verdict",
  status: "status",
  problem: "problem",
  environment: "executionEnvironmentId",
};
type Filter = keyof typeof FILTERS;

function Row({ run, search }: { run: RunSummary; search: string }) {
  return (
    <tr>
      <RunCells run={run} search={search} />
      <td data-label="Problem">{run.problem ?? "–"}</td>
      <td class="minor">{run.executionEnvironmentId}</td>
      <td class="minor">{run.owner}</td>
      <td data-label="Queued">
        <Ago time={run.queuedAt} />
      </td>
      <td class="minor unbroken">{between(run.startedAt, run.finishedAt) ?? "–"}</td>
    </tr>
  );
}

function Filters({ value, refine }: { value(name: Filter): string; refine(name: Filter, value: string): void }) {
  const problems = useLoad("problems", listProblems).data ?? [];
  const environments = useLoad("environments", listEnvironments).data ?? [];
  const select = (name: Filter, label: string, all: string, options: [string, string][]) => (
    <Select label={label} value={value(name)} options={[["", all], ...options]} changed={(it) => refine(name, it)} />
  );
  const named = (names: readonly string[]) => names.map((name): [string, string] => [name, inWords(name)]);
  return (
    <div class="filters">
      <SearchBox
        label="Search"
        placeholder="A student's name, a key or an id"
        value={value("search")}
        changed={(text) => refine("search", text)}
      />
      {select("verdict", "Verdict", "All verdicts", named(VERDICTS))}
      {select("status", "Status", "All statuses", named(RUN_STATUSES))}
      {select(
        "problem",
        "Problem",
        "All problems",
        problems.map(({ id }) => [id, id]),
      )}
      {select(
        "environment",
        "Environment",
        "All environments",
        environments.map((each) => [String(each.id), nameOf(each)]),
      )}
    </div>
  );
}

export function RunList() {
  const [query, setQuery] = useQuery();
  const value = (name: Filter) => query.get(name) ?? "";
  // The API pages only towards older runs, so the address holds the cursor of every page on the way.
  const cursors = query.get("after")?.split(".") ?? [];
  const turn = (to: string[]) => () => setQuery({ after: to.join(".") });
  const refine = (name: Filter, to: string) =>
    setQuery({ [name]: to, after: "" }, name === "search" && value(name) ? "replace" : "push");

  const given = (Object.keys(FILTERS) as Filter[]).filter((name) => value(name).trim());
  const parameters = new URLSearchParams(given.map((name) => [FILTERS[name], value(name).trim()]));
  const route = `runs?${parameters}&limit=${PAGE_SIZE}&cursor=${encodeURIComponent(cursors.at(-1) ?? "")}`;
  const loaded = useLoad(route, () => get<RunPage>(route), ["run"]);
  const next = loaded.data?.nextCursor;
  const isWhole = given.length === 0 && cursors.length === 0;
  const empty = isWhole ? (
    <Empty icon="runs" title="No runs yet">
      <p>
        A platform submits them to <code>POST /api/v1/runs</code>. From a shell, use <code>tidepool runs submit</code>.
      </p>
    </Empty>
  ) : (
    <Empty icon="runs" title="No run matches these filters" />
  );
  return (
    <Card title="Latest runs" tools={!isWhole && <a href="#/runs">Show all runs</a>}>
      <Filters value={value} refine={refine} />
      {(next || cursors.length > 0) && (
        <Pager
          label={`Page ${cursors.length + 1}`}
          names={["Newer", "Older"]}
          previous={cursors.length > 0 && turn(cursors.slice(0, -1))}
          next={!!next && turn([...cursors, next])}
        />
      )}
      <When loaded={loaded}>
        {({ runs }) =>
          runs.length === 0 ? (
            empty
          ) : (
            <Table columns={[...RUN_COLUMNS, "Problem", "Environment", "Token", "Queued", "Took"]}>
              {runs.map((run) => (
                <Row key={run.id} run={run} search={value("search").trim()} />
              ))}
            </Table>
          )
        }
      </When>
    </Card>
  );
}
