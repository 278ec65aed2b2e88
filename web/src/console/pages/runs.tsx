import { count } from "../../format";
import { get, post, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Card, Header, Notice, Problem, Table, Tile, When } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Danger } from "../parts/dialog";
import type { Queue, RetriedRuns } from "../run-types";
import { RunList } from "./run-list";
import { shortageOf } from "./run-wait";

const COUNTS = [
  ["ready", "Ready", "next in line"],
  ["running", "Running", "being graded"],
  ["blocked", "Blocked", "behind the same key"],
  ["delayed", "Delayed", "not due yet"],
  ["failed", "Failed", "and not retried"],
] as const;

function Counts({ queue }: { queue: Queue }) {
  return (
    <>
      {queue.stalled && <Notice tone="bad">The queue is stalled: {queue.stalled}</Notice>}
      {!queue.enabled && <Notice tone="warn">The queue is paused. Runs are accepted, and none starts.</Notice>}
      {Object.entries(queue.environments).map(
        ([id, { reason }]) =>
          reason && (
            <Notice key={id} tone="warn">
              The runs of <a href={`#/environments/${id}`}>environment {id}</a> wait: {reason}
            </Notice>
          ),
      )}
      <div class="tiles compact">
        {COUNTS.map(([name, label, note]) => (
          <Tile key={name} label={label} value={queue[name]} note={note} tone={name === "failed" ? "bad" : undefined} />
        ))}
      </div>
    </>
  );
}

function ByEnvironment({ queue }: { queue: Queue }) {
  const busy = Object.entries(queue.environments).filter(([, counts]) => COUNTS.some(([name]) => counts[name] > 0));
  if (busy.length === 0) return null;
  return (
    <Card title="Queue by environment">
      <Table columns={["Environment", ...COUNTS.map(([, label]) => label)]}>
        {busy.map(([id, counts]) => (
          <tr key={id}>
            <td class="whole">
              <a href={`#/environments/${id}`}>Environment {id}</a>
              {counts.ready > 0 && <p class="muted">{shortageOf(queue, counts)}</p>}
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
  );
}

async function retryFailed() {
  const { refused, refusals } = await post<RetriedRuns>("queue/retry");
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
          <ActionButton action={action} work={retryFailed}>
            Requeue all failed
          </ActionButton>
        )}
        {queue && (
          <ActionButton key="switch" action={action} work={() => request("PUT", "queue", { enabled: !queue.enabled })}>
            {queue.enabled ? "Pause the queue" : "Resume the queue"}
          </ActionButton>
        )}
      </Header>
      <Problem error={action.error} />
      <When loaded={loaded}>{(queue) => <Counts queue={queue} />}</When>
      <RunList />
      {queue && <ByEnvironment queue={queue} />}
    </>
  );
}
