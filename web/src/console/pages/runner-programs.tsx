// What runs in a runner: its programs, to watch, and its web apps, to open.

import { useEffect, useState } from "preact/hooks";
import { get, post } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Card, Problem, When } from "../parts/basics";
import { SHELL, useTerminal } from "../parts/terminal";
import type { Execution, Runner } from "../types";

/** A terminal of its own, so that watching never closes the admin's shell. */
function Watch({ runner, execution }: { runner: string; execution: Execution }) {
  const terminal = useTerminal();
  const { error, run } = useAction();
  const path = `runners/${runner}/executions/${execution.executionId}/attach?inspect=true`;
  // biome-ignore lint/correctness/useExhaustiveDependencies: it attaches once to each execution
  useEffect(() => void run(() => terminal.watch(path)), [path]);
  return (
    <>
      <Problem error={error} />
      {terminal.view}
    </>
  );
}

export function Programs({ runner: { id, runningExecutions, lastActivityAt } }: { runner: Runner }) {
  const [watched, setWatched] = useState<Execution>();
  const loaded = useLoad(id, () => get<{ executions: Execution[] }>(`runners/${id}/executions?inspect=true`));
  // Each look is written to the audit log, so the list is read only when the runner shows a change.
  // biome-ignore lint/correctness/useExhaustiveDependencies: these two stand for the list
  useEffect(loaded.reload, [runningExecutions, lastActivityAt]);
  const row = (execution: Execution, isRunning: boolean) => {
    const isWatched = execution.executionId === watched?.executionId;
    return (
      <li key={execution.executionId} class="program">
        <code class="grow clipped" title={execution.command}>
          {execution.command === SHELL ? "A shell of this console" : execution.command}
        </code>
        <small>{isRunning ? <Ago time={execution.startedAt} /> : "ended"}</small>
        <button type="button" onClick={() => setWatched(isWatched ? undefined : execution)}>
          {isWatched ? "Stop watching" : "Watch"}
        </button>
      </li>
    );
  };
  const refresh = (
    <button type="button" onClick={loaded.reload}>
      Refresh
    </button>
  );
  return (
    <Card title="Programs" tools={refresh}>
      <When loaded={loaded}>
        {({ executions }) => {
          // A watched program keeps its row, and its last output, after it has ended.
          const hasEnded = watched && !executions.some(({ executionId }) => executionId === watched.executionId);
          const rows = [...executions.map((each) => row(each, true)), ...(hasEnded ? [row(watched, false)] : [])];
          return rows.length > 0 ? <ul>{rows}</ul> : <p class="muted padded">Nothing runs just now.</p>;
        }}
      </When>
      {watched && <Watch key={watched.executionId} runner={id} execution={watched} />}
    </Card>
  );
}

/** A preview opens in a tab of its own, on another origin: a learner's page never enters the console. */
export function Previews({ runner }: { runner: string }) {
  const [port, setPort] = useState("8000");
  const [links, setLinks] = useState<Record<string, string>>({});
  const { busy, error, run } = useAction();
  const submit = (event: Event) => {
    event.preventDefault();
    run(async () => {
      const { url } = await post<{ url: string }>(`runners/${runner}/previews`, { port: Number(port) });
      setLinks({ ...links, [Number(port)]: url });
    });
  };
  const form = (
    <form class="row" onSubmit={submit}>
      <label class="check">
        Port
        <input
          type="number"
          class="port"
          required
          min={1}
          max={65535}
          value={port}
          onInput={({ currentTarget }) => setPort(currentTarget.value)}
        />
      </label>
      <button type="submit" aria-busy={busy}>
        Get a link
      </button>
    </form>
  );
  return (
    <Card title="Previews" tools={form}>
      <Problem error={error} />
      <p class="muted padded">
        A link to a web app in this runner. Whoever has it reaches the app until the lease ends.
      </p>
      <ul>
        {Object.entries(links).map(([port, url]) => (
          <li key={port} class="program">
            <code class="grow clipped">{url}</code>
            <a class="button" href={url} target="_blank" rel="noreferrer">
              {`Open port ${port}`}
            </a>
          </li>
        ))}
      </ul>
    </Card>
  );
}
