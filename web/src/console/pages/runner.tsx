import { useState } from "preact/hooks";
import { get, hasStatus, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Card, Empty, Facts, Header, Notice, Problem, When } from "../parts/basics";
import { Danger } from "../parts/dialog";
import { Files } from "../parts/files";
import { Icon } from "../parts/icon";
import { SHELL, useTerminal } from "../parts/terminal";
import { useGo } from "../route";
import type { Runner } from "../types";
import { Controls, lossOf, State, setBehavior, shortId } from "./runner-controls";
import { flatten } from "./runner-metadata";
import { Previews, Programs } from "./runner-programs";

function Inside({ runner, reload }: { runner: Runner; reload(): void }) {
  const terminal = useTerminal();
  const [asRoot, setAsRoot] = useState(false);
  const [browsing, setBrowsing] = useState(false);
  const { busy, error, run } = useAction(reload);
  // An idle runner could be leased at any moment, so it must leave the pool first.
  const mustHold = runner.state !== "leased" && runner.idleBehavior !== "hold";
  const enter = (then: () => unknown) =>
    run(async () => {
      if (mustHold) await setBehavior(runner.id, "hold");
      await then();
    });
  const open = () =>
    terminal.start(`runners/${runner.id}/execute?inspect=true`, { command: SHELL, privilegedExecution: asRoot });
  const tools = (
    <>
      <label class="check">
        <input type="checkbox" checked={asRoot} disabled={terminal.running} onChange={() => setAsRoot(!asRoot)} /> As
        root
      </label>
      <button
        type="button"
        class={terminal.running ? undefined : "primary"}
        aria-busy={busy}
        onClick={() => (terminal.running ? terminal.stop() : enter(open))}
      >
        <Icon name={terminal.running ? "stop" : "play"} />
        {terminal.running ? "Close the shell" : mustHold ? "Hold and open a shell" : "Open a shell"}
      </button>
    </>
  );
  return (
    <>
      <Problem error={error} />
      <Card title="Terminal" tools={tools}>
        {terminal.view}
      </Card>
      {/* Only when asked: a look at the files renews a lease, and keeps a held runner from ever being idle again. */}
      {browsing ? (
        <Files runner={runner.id} inspect version={terminal.endings} />
      ) : (
        <Card
          title="Files"
          tools={
            <button type="button" onClick={() => enter(() => setBrowsing(true))}>
              {mustHold ? "Hold and browse" : "Browse"}
            </button>
          }
        />
      )}
    </>
  );
}

function Metadata({ entries }: { entries: [string, string][] }) {
  return (
    entries.length > 0 && (
      <Card title="Metadata">
        <Facts facts={entries.map(([path, value]) => [path, <bdi>{value}</bdi>])} />
      </Card>
    )
  );
}

export function RunnerPage({ id }: { id: string }) {
  const load = () =>
    get<Runner>(`runners/${id}`).catch((error) => (hasStatus(error, 404, 410) ? null : Promise.reject(error)));
  const loaded = useLoad(id, load, ["runner", "execution"]);
  const go = useGo();
  const action = useAction(loaded.reload);
  return (
    <>
      <Header title={`Runner ${shortId(id)}`} parent="Runners" about={<code>{id}</code>}>
        {loaded.data && (
          <>
            <Controls runner={loaded.data} action={action} changed={loaded.reload} />
            <Danger
              label="Delete"
              question="Delete this runner?"
              consequence={`Its programs are killed. ${lossOf(loaded.data)}`}
              action={() => request("DELETE", `runners/${id}?inspect=true`).then(() => go("runners"))}
            />
          </>
        )}
      </Header>
      <Problem error={action.error} />
      <When loaded={loaded}>
        {(runner) =>
          runner === null ? (
            <Empty icon="runners" title="This runner is gone">
              <p>A runner is destroyed when its lease ends, unless it is held.</p>
            </Empty>
          ) : (
            <>
              {runner.reason && <Notice tone="warn">{runner.reason}</Notice>}
              {runner.state === "released" && !runner.reason && (
                <Notice tone="info">
                  This runner has no lease, and stays with its files for as long as it is held. The end of a lease stops
                  all programs, your shell too, but you can open another.
                </Notice>
              )}
              <Facts
                facts={[
                  ["State", <State runner={runner} />],
                  [
                    "Environment",
                    <a href={`#/environments/${runner.executionEnvironmentId}`}>id {runner.executionEnvironmentId}</a>,
                  ],
                  ["Owner", runner.owner],
                  ["Workspace", runner.workspace],
                  ["Node", runner.node],
                  ["Created", <Ago time={runner.createdAt} />],
                  ["Last activity", <Ago time={runner.lastActivityAt} />],
                  ["Executions", `${runner.runningExecutions} running`],
                  ...Object.entries(runner.attributes),
                ]}
              />
              <Metadata entries={flatten(runner.metadata)} />
              {runner.state === "leased" && (
                <>
                  <Programs runner={runner} />
                  <Previews runner={id} />
                </>
              )}
              <Inside runner={runner} reload={loaded.reload} />
            </>
          )
        }
      </When>
    </>
  );
}
