import { count } from "../../format";
import { get } from "../api";
import { useLoad } from "../hooks";
import { Ago, Badge, Card, Empty, Header, Notice, Table, Tile, When } from "../parts/basics";

interface Worker {
  name: string;
  state: "ready" | "draining" | "lost" | "incompatible";
  reason?: string;
  version: string;
  places: number;
  running: number;
  graded: number;
  startedAt: string;
  lastSeenAt: string;
  environments: { executionEnvironmentId: number; state: string; reason?: string }[];
}

type WorkerList = { serverGrades: boolean; workers: Worker[] };

function Row({ worker }: { worker: Worker }) {
  return (
    <tr>
      <td class="whole">
        <bdi>{worker.name}</bdi> <small>{worker.version}</small>
        {worker.reason && <p class="reason">{worker.reason}</p>}
      </td>
      <td>
        <Badge value={worker.state} />
      </td>
      <td data-label="Running" class="unbroken">{`${worker.running} of ${worker.places}`}</td>
      <td data-label="Graded">{worker.graded.toLocaleString()}</td>
      <td data-label="Environments" class="whole">
        {worker.environments.length === 0 && "–"}
        {worker.environments.map(({ executionEnvironmentId: id, state, reason }) => (
          <div key={id}>
            <a href={`#/environments/${id}`}>id {id}</a> <Badge value={state} />
            {reason && <p class="reason">{reason}</p>}
          </div>
        ))}
      </td>
      <td data-label="Started">
        <Ago time={worker.startedAt} />
      </td>
      <td data-label="Last heard">
        <Ago time={worker.lastSeenAt} />
      </td>
    </tr>
  );
}

function Fleet({ serverGrades, workers }: WorkerList) {
  const ready = workers.filter(({ state }) => state === "ready");
  const working = workers.filter(({ state }) => state === "ready" || state === "draining");
  const sum = (some: Worker[], field: "places" | "running") => some.reduce((sum, worker) => sum + worker[field], 0);
  return (
    <>
      {!serverGrades && ready.length === 0 && (
        <Notice tone="bad">Nothing is graded: this server leaves all grading to workers, and none is ready.</Notice>
      )}
      {workers.length === 0 ? (
        <Empty icon="workers" title="No workers">
          <p>
            {serverGrades && "This server grades every run itself. "}To grade on further machines, keep the runs in
            PostgreSQL and start <code>tidepool worker</code> on each.
          </p>
        </Empty>
      ) : (
        <>
          <div class="tiles compact">
            <Tile label="Ready" value={ready.length} note={serverGrades ? "beside the server" : "the only graders"} />
            <Tile label="Places" value={sum(ready, "places")} note="runs at once" />
            <Tile label="Running" value={sum(working, "running")} note="on workers now" />
            <Tile label="Down" value={workers.length - working.length} note="lost or incompatible" tone="bad" />
          </div>
          <Card title={count(workers.length, "worker")}>
            <Table columns={["Worker", "State", "Running", "Graded", "Environments", "Started", "Last heard"]}>
              {workers.map((worker) => (
                <Row key={worker.name + worker.startedAt} worker={worker} />
              ))}
            </Table>
          </Card>
        </>
      )}
    </>
  );
}

export function Workers() {
  const loaded = useLoad("workers", () => get<WorkerList>("workers"), ["run"]);
  return (
    <>
      <Header title="Workers" about="Further machines that grade runs from this server's queue." />
      <When loaded={loaded}>{(list) => <Fleet {...list} />}</When>
    </>
  );
}
