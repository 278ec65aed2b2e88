import { useState } from "preact/hooks";
import { count } from "../../format";
import { get, listEnvironments, nameOf, request } from "../api";
import { type Action, useAction, useLoad } from "../hooks";
import { Ago, Badge, Card, Empty, Header, Problem, Table, When } from "../parts/basics";
import { useQuery } from "../route";
import { type IdleBehavior, RUNNER_STATES, type Runner } from "../types";

const PAGE = 100;

export const shortId = (id: string) => id.replace(/(-[0-9a-f]{8})-.*/, "$1");

export const setBehavior = (id: string, idleBehavior: IdleBehavior) =>
  request("PUT", `runners/${id}/idle-behavior`, { idleBehavior });

export function State({ runner: { state, idleBehavior } }: { runner: Runner }) {
  return (
    <>
      <Badge value={state} />{" "}
      {idleBehavior !== "run" && <Badge value={idleBehavior === "hold" ? "held" : "draining"} />}
    </>
  );
}

/** Two buttons that keep their places, and so the focus, as each turns into Resume and back. */
export function Controls({ runner, action }: { runner: Runner; action: Action }) {
  const button = (behavior: IdleBehavior, label: string, about: string) => {
    const isSet = runner.idleBehavior === behavior;
    return (
      <button
        type="button"
        title={isSet ? "Let the pool manage it again" : about}
        disabled={runner.state === "stopping"}
        onClick={() => action.run(() => setBehavior(runner.id, isSet ? "run" : behavior))}
      >
        {isSet ? "Resume" : label}
      </button>
    );
  };
  return (
    <>
      {button("hold", "Hold", "Keep it for inspection, even after its lease")}
      {button("drain", "Drain", "Destroy it once it is quiet")}
    </>
  );
}

function matches(runner: Runner, environment: string, state: string, search: string): boolean {
  const { id, node, owner, workspace, metadata } = runner;
  const words = [id, node, owner, workspace, ...Object.values(metadata ?? {})].join(" ").toLowerCase();
  return (
    ["", String(runner.executionEnvironmentId)].includes(environment) &&
    ["", runner.state, runner.idleBehavior].includes(state) &&
    words.includes(search.trim().toLowerCase())
  );
}

export function Runners() {
  const [query] = useQuery();
  const [environment, setEnvironment] = useState(query.get("environment") ?? "");
  const [state, setState] = useState("");
  const [search, setSearch] = useState("");
  const [shown, setShown] = useState(PAGE);
  const loaded = useLoad("runners", () => get<{ runners: Runner[] }>("runners"), ["runner", "execution"]);
  const environments = useLoad("environments", listEnvironments, ["environment"]).data ?? [];
  const action = useAction(loaded.reload);
  // The oldest first, so that rows stay put under the pointer while the pool refills.
  const runners = (loaded.data?.runners ?? [])
    .filter((runner) => matches(runner, environment, state, search))
    .sort((a, b) => Date.parse(a.createdAt) - Date.parse(b.createdAt) || a.id.localeCompare(b.id));

  const filters = (
    <>
      <input
        type="search"
        aria-label="Search"
        placeholder="Id, node, owner or metadata"
        onInput={({ currentTarget }) => setSearch(currentTarget.value)}
      />
      <select
        aria-label="Environment"
        value={environment}
        onChange={({ currentTarget }) => setEnvironment(currentTarget.value)}
      >
        <option value="">All environments</option>
        {environments.map((each) => (
          <option key={each.id} value={each.id}>
            {nameOf(each)}
          </option>
        ))}
      </select>
      <select aria-label="State" onChange={({ currentTarget }) => setState(currentTarget.value)}>
        <option value="">All states</option>
        {RUNNER_STATES.map((name) => (
          <option key={name}>{name}</option>
        ))}
        <option value="hold">held</option>
        <option value="drain">draining</option>
      </select>
    </>
  );
  const row = (runner: Runner) => {
    const home = environments.find(({ id }) => id === runner.executionEnvironmentId);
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
        <td data-label="Owner">{runner.owner ?? "–"}</td>
        <td data-label="Node">{runner.node ?? "–"}</td>
        <td data-label="Activity">
          {runner.runningExecutions > 0 ? `${runner.runningExecutions} running` : <Ago time={runner.lastActivityAt} />}
        </td>
        <td class="actions">
          <div class="row end">
            <Controls runner={runner} action={action} />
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
            <Card title={count(runners.length, "runner")} tools={filters}>
              {runners.length === 0 ? (
                <Empty icon="runners" title="No runner matches these filters" />
              ) : (
                <Table columns={["Runner", "State", "Environment", "Owner", "Node", "Activity", ""]}>
                  {runners.slice(0, shown).map(row)}
                </Table>
              )}
              {runners.length > shown && (
                <div class="row more">
                  <button type="button" onClick={() => setShown(shown + PAGE)}>
                    Show more
                  </button>
                </div>
              )}
            </Card>
          )
        }
      </When>
    </>
  );
}
