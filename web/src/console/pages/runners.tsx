import { count } from "../../format";
import { get, listEnvironments, nameOf } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Card, Empty, Header, Problem, Table, When } from "../parts/basics";
import { Pager, SearchBox, Select } from "../parts/controls";
import { useQuery } from "../route";
import { RUNNER_STATES, type Runner } from "../types";
import { Controls, State, shortId } from "./runner-controls";
import { flatten } from "./runner-metadata";

const PAGE_SIZE = 50;

const STATES = [
  ["", "All states"],
  ...RUNNER_STATES.map((state) => [state, state] as const),
  ["hold", "held"],
  ["drain", "draining"],
] as const;

type Filters = Record<"search" | "environment" | "state", string>;

/** What tells one lease from another: its workspace, and the values of its metadata. */
const leaseWords = ({ workspace, metadata }: Runner) => flatten({ workspace, metadata }).map(([, value]) => value);

function matches(runner: Runner, { search, environment, state }: Filters): boolean {
  const comparable = (text: string) => text.normalize().toLowerCase();
  const words = comparable([runner.id, runner.node, runner.owner, ...leaseWords(runner)].join(" "));
  return (
    ["", String(runner.executionEnvironmentId)].includes(environment) &&
    ["", runner.state, runner.idleBehavior].includes(state) &&
    comparable(search)
      .split(/\s+/)
      .every((word) => words.includes(word))
  );
}

export function Runners() {
  const [query, setQuery] = useQuery();
  const given = (name: keyof Filters) => query.get(name) ?? "";
  const filters = { search: given("search"), environment: given("environment"), state: given("state") };
  const loaded = useLoad("runners", () => get<{ runners: Runner[] }>("runners"), ["runner", "execution"]);
  const environments = useLoad("environments", listEnvironments, ["environment"]).data ?? [];
  const action = useAction(loaded.reload);
  // The oldest first, so that rows stay put under the pointer while the pool refills.
  const runners = (loaded.data?.runners ?? [])
    .filter((runner) => matches(runner, filters))
    .sort((a, b) => Date.parse(a.createdAt) - Date.parse(b.createdAt) || a.id.localeCompare(b.id));
  const pages = Math.ceil(runners.length / PAGE_SIZE);
  const page = Math.max(1, Math.min(Math.trunc(Number(query.get("page"))) || 1, pages));
  const turnTo = (wanted: number) =>
    wanted >= 1 && wanted <= pages && (() => setQuery({ page: wanted > 1 ? String(wanted) : "" }));

  const tools = (
    <>
      <SearchBox
        label="Search"
        placeholder="Id, node, owner or metadata"
        value={filters.search}
        changed={(search) => setQuery({ search, page: "" }, "replace")}
      />
      <Select
        label="Environment"
        value={filters.environment}
        options={[["", "All environments"], ...environments.map((each) => [String(each.id), nameOf(each)] as const)]}
        changed={(environment) => setQuery({ environment, page: "" })}
      />
      <Select
        label="State"
        value={filters.state}
        options={[...STATES]}
        changed={(state) => setQuery({ state, page: "" })}
      />
    </>
  );
  const row = (runner: Runner) => {
    const home = environments.find(({ id }) => id === runner.executionEnvironmentId);
    const lease = leaseWords(runner).join(" · ");
    return (
      <tr key={runner.id}>
        <td>
          <a class="id" href={`#/runners/${runner.id}`} title={runner.id}>
            {shortId(runner.id)}
          </a>
        </td>
        <td title={runner.reason ?? undefined}>
          <State runner={runner} />
        </td>
        <td data-label="Environment">{home ? nameOf(home) : runner.executionEnvironmentId}</td>
        <td data-label="Owner">
          {runner.owner ?? "–"}
          {lease && (
            <small class="two-lines" title={lease}>
              <bdi>{lease}</bdi>
            </small>
          )}
        </td>
        <td data-label="Node">{runner.node ?? "–"}</td>
        <td data-label="Activity">
          {runner.runningExecutions > 0 ? `${runner.runningExecutions} running` : <Ago time={runner.lastActivityAt} />}
        </td>
        <td class="actions">
          <div class="row end">
            <Controls runner={runner} action={action} changed={loaded.reload} />
            <a class="button" href={`#/runners/${runner.id}`}>
              Terminal
            </a>
          </div>
        </td>
      </tr>
    );
  };

  return (
    <>
      <Header title="Runners" about="Hold one to keep it for a look. Drain one to retire it once it is quiet." />
      <Problem error={action.error} />
      <When loaded={loaded}>
        {({ runners: all }) =>
          all.length === 0 ? (
            <Empty icon="runners" title="No runners">
              <p>They appear when an environment has a pool, or a client claims one.</p>
              <a href="#/environments">Go to the environments</a>
            </Empty>
          ) : (
            <Card title={count(runners.length, "runner")} tools={tools}>
              {pages > 1 && (
                <Pager label={`Page ${page} of ${pages}`} previous={turnTo(page - 1)} next={turnTo(page + 1)} />
              )}
              {runners.length === 0 ? (
                <Empty icon="runners" title="No runner matches these filters" />
              ) : (
                <Table columns={["Runner", "State", "Environment", "Owner", "Node", "Activity", ""]}>
                  {runners.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(row)}
                </Table>
              )}
            </Card>
          )
        }
      </When>
    </>
  );
}
