import { useState } from "preact/hooks";
import { count, duration } from "../../format";
import { get, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Badge, Card, Empty, Header, Notice, Problem, Table, Tile, When } from "../parts/basics";
import { Danger } from "../parts/dialog";
import { type Queue, RUN_STATUSES, type RunSummary } from "../types";

const COUNTS = [
  ["ready", "Ready", "next in line"],
  ["running", "Running", "being graded"],
  ["blocked", "Blocked", "behind the same key"],
  ["delayed", "Delayed", "not due yet"],
  ["failed", "Failed", "and not retried"],
] as const;

/** The end of the id, since ids made at about the same time start alike. */
export const shortRunId = (id: string) => id.slice(-8);

export const between = (from: string | null, to: string | null) =>
  from && to ? duration(Date.parse(to) - Date.parse(from)) : undefined;

function QueueView({ queue }: { queue: Queue }) {
  const busy = Object.entries(queue.environments).filter(([, counts]) => COUNTS.some(([name]) => counts[name] > 0));
  return (
    <>
      {queue.stalled && <Notice tone="bad">The queue is stalled: {queue.stalled}</Notice>}
      {!queue.enabled && <Notice tone="warn">The queue is paused. Runs are accepted, and none starts.</Notice>}
      <div class="tiles">
        {COUNTS.map(([name, label, note]) => (
          <Tile key={name} label={label} value={queue[name]} note={note} tone={name === "failed" ? "bad" : undefined} />
        ))}
      </div>
      {busy.length > 0 && (
        <Card title="Queue by environment">
          <Table columns={["Environment", ...COUNTS.map(([, label]) => label)]}>
            {busy.map(([id, counts]) => (
              <tr key={id}>
                <td class="whole">
                  <a href={`#/environments/${id}`}>Environment {id}</a>
                  {counts.reason && <p class="reason">{counts.reason}</p>}
                </td>
                {COUNTS.map(([name, label]) => (
                  <td key={name} data-label={label}>
                    {counts[name]}
                  </td>
                ))}
              </tr>
            ))}
          </Table>
        </Card>
      )}
    </>
  );
}

function Row({ run }: { run: RunSummary }) {
  return (
    <tr>
      <td>
        <a class="id" href={`#/runs/${run.id}`} title={run.id}>
          {shortRunId(run.id)}
        </a>
      </td>
      <td title={run.error}>
        <Badge value={run.verdict ?? run.status} />
      </td>
      <td data-label="Environment">{run.executionEnvironmentId}</td>
      <td data-label="Key">{run.key ?? "–"}</td>
      <td data-label="Owner">{run.owner}</td>
      <td data-label="Queued">
        <Ago time={run.queuedAt} />
      </td>
      <td data-label="Took">{between(run.startedAt, run.finishedAt) ?? "–"}</td>
    </tr>
  );
}

function List() {
  const [filter, setFilter] = useState({ status: "", key: "" });
  const [cursors, setCursors] = useState<string[]>([]);
  const refine = (change: Partial<typeof filter>) => {
    setFilter({ ...filter, ...change });
    setCursors([]);
  };
  const given = Object.entries({ ...filter, cursor: cursors.at(-1) ?? "", limit: "50" }).filter(([, value]) => value);
  const route = `runs?${new URLSearchParams(given)}`;
  const loaded = useLoad(route, () => get<{ runs: RunSummary[]; nextCursor: string | null }>(route), ["run"]);
  const next = loaded.data?.nextCursor;
  const filters = (
    <>
      <input
        type="search"
        aria-label="Key"
        placeholder="Exact key"
        onInput={({ currentTarget }) => refine({ key: currentTarget.value })}
      />
      <select aria-label="Status" onChange={({ currentTarget }) => refine({ status: currentTarget.value })}>
        <option value="">All statuses</option>
        {RUN_STATUSES.map((status) => (
          <option key={status}>{status}</option>
        ))}
      </select>
    </>
  );
  const empty =
    filter.status || filter.key ? (
      <Empty icon="runs" title="No run matches these filters" />
    ) : (
      <Empty icon="runs" title="No runs yet">
        <p>
          A platform submits them to <code>POST /api/v1/runs</code>. From a shell, use <code>tidepool runs submit</code>
          .
        </p>
      </Empty>
    );
  return (
    <Card title="Latest runs" tools={filters}>
      <When loaded={loaded}>
        {({ runs }) =>
          runs.length === 0 ? (
            empty
          ) : (
            <Table columns={["Run", "Verdict", "Environment", "Key", "Owner", "Queued", "Took"]}>
              {runs.map((run) => (
                <Row key={run.id} run={run} />
              ))}
            </Table>
          )
        }
      </When>
      {(next || cursors.length > 0) && (
        <div class="row more">
          <button type="button" disabled={cursors.length === 0} onClick={() => setCursors(cursors.slice(0, -1))}>
            Newer
          </button>
          <button type="button" disabled={!next} onClick={() => next && setCursors([...cursors, next])}>
            Older
          </button>
        </div>
      )}
    </Card>
  );
}

async function retryFailed() {
  type Answer = { refused: number; refusals: { message: string }[] };
  const { refused, refusals }: Answer = await (await request("POST", "queue/retry")).json();
  if (refused > 0) throw new Error(`${count(refused, "run")} could not be retried: ${refusals[0]?.message}`);
}

export function Runs() {
  const loaded = useLoad("queue", () => get<Queue>("queue"), ["run"]);
  const action = useAction(loaded.reload);
  const queue = loaded.data;
  const waiting = queue ? queue.ready + queue.blocked + queue.delayed : 0;
  return (
    <>
      <Header title="Runs" about="Submissions, each graded in a fresh runner.">
        {waiting > 0 && (
          <Danger
            label="Cancel all waiting"
            question={`Cancel ${count(waiting, "waiting run")}?`}
            consequence="Runs that have started go on. Cancelled ones can be retried one by one."
            action={() => request("DELETE", "queue").then(loaded.reload)}
          />
        )}
        {queue && queue.failed > 0 && (
          <button type="button" onClick={() => action.run(retryFailed)}>
            Requeue all failed
          </button>
        )}
        {queue && (
          <button type="button" onClick={() => action.run(() => request("PUT", "queue", { enabled: !queue.enabled }))}>
            {queue.enabled ? "Pause the queue" : "Resume the queue"}
          </button>
        )}
      </Header>
      <Problem error={action.error} />
      <When loaded={loaded}>
        {(queue) => (
          <>
            <QueueView queue={queue} />
            <List />
          </>
        )}
      </When>
    </>
  );
}
