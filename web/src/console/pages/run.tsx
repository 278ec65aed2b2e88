import { useEffect, useState } from "preact/hooks";
import { duration, size } from "../../format";
import { get, post, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Badge, Card, Facts, Header, Notice, Problem, Text, When } from "../parts/basics";
import { Danger } from "../parts/dialog";
import { Fold } from "../parts/fold";
import { Icon } from "../parts/icon";
import { Preview } from "../parts/preview";
import { useGo } from "../route";
import type { Run, RunRequest, Step } from "../types";
import { between, shortRunId } from "./runs";

type StepProps = { name: string; step: Step; open: boolean; feed?: { stdin?: string; expectedOutput?: string } };

function StepView({ name, step, open, feed }: StepProps) {
  const summary = (
    <>
      <bdi class="grow">{name}</bdi>
      <small>{`${duration(step.wallTimeMs)} · CPU ${duration(step.cpuTimeMs)} · ${size(step.memoryKb * 1024)}`}</small>
      <Badge value={step.verdict} />
    </>
  );
  return (
    <Fold summary={summary} startsOpen={open}>
      <p class="muted">
        {step.signal ? `Ended by ${step.signal}` : `Exit code ${step.exitCode}`}
        {step.message && ` · ${step.message}`}
        {step.truncated && " · the output was cut"}
        {step.processesLeftBehind && ` · processes left behind: ${step.processesLeftBehind}`}
        {!step.stdout && !step.stderr && " · no output"}
      </p>
      <div class="texts">
        <Text label="Input" text={feed?.stdin} />
        <Text label="Expected" text={feed?.expectedOutput} />
        <Text label="stdout" text={step.stdout} />
        <Text label="stderr" text={step.stderr} />
      </div>
    </Fold>
  );
}

type Stored = { path: string; note?: string; text?: string; content?: string; truncated?: boolean };

function StoredFiles({ files }: { files: Stored[] }) {
  const [open, setOpen] = useState<Stored>();
  const decode = async ({ text, content = "" }: Stored) =>
    new Blob([text ?? Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))]);
  return (
    <>
      <ul class="files">
        {files.map((file, index) => (
          <li key={index}>
            <button type="button" disabled={file.truncated} onClick={() => setOpen(file)}>
              <Icon name="file" />
              <bdi>{file.path}</bdi>
              <small>{file.truncated ? "too large to keep" : file.note}</small>
            </button>
          </li>
        ))}
      </ul>
      {open && <Preview name={open.path} load={() => decode(open)} closed={() => setOpen(undefined)} />}
    </>
  );
}

function Result({ run }: { run: Run }) {
  const submitted = useLoad(run.id, () => get<RunRequest>(`runs/${run.id}/request`));
  const { cases = [], files = [], compile, limits, callback } = run;
  const firstFault = cases.findIndex(({ verdict }) => verdict !== "ok");
  const passed = cases.filter(({ verdict }) => verdict === "ok").length;
  const feed = (index: number) => (submitted.data?.cases?.length ? submitted.data.cases[index] : submitted.data);
  return (
    <>
      {run.trimmed && <Notice tone="warn">Its outputs were dropped to make room.</Notice>}
      {run.error && <Notice tone={run.status === "failed" ? "bad" : "warn"}>{run.error}</Notice>}
      <Facts
        facts={[
          [run.verdict ? "Verdict" : "Status", <Badge value={run.verdict ?? run.status} />],
          ["Environment", <a href={`#/environments/${run.executionEnvironmentId}`}>id {run.executionEnvironmentId}</a>],
          ["Owner", run.owner],
          ["Key", run.key],
          ["Priority", run.priority],
          ["Attempts", run.attempts],
          ["Queued", <Ago time={run.queuedAt} />],
          ["Waited", between(run.queuedAt, run.startedAt)],
          ["Took", between(run.startedAt, run.finishedAt)],
          ["Limits", limits && `${limits.timeLimit} s, ${limits.memoryLimit} MB`],
          ["Language", run.toolchain && `${run.toolchain.language} ${run.toolchain.version ?? ""}`],
          ["Image", run.image && <span title={run.digest ?? undefined}>{run.image}</span>],
          ["Node", run.node],
          ["Callback", callback && [callback.status, callback.error].filter(Boolean).join(": ")],
          ["Retried as", run.retriedAs && <a href={`#/runs/${run.retriedAs}`}>{shortRunId(run.retriedAs)}</a>],
        ]}
      />
      {(compile || cases.length > 0) && (
        <Card
          title="Cases"
          tools={cases.length > 0 && <span class="muted">{`${passed} of ${cases.length} passed`}</span>}
        >
          {compile && <StepView name="Compile" step={compile} open={compile.verdict !== "ok"} />}
          {cases.map((step, index) => (
            <StepView
              key={index}
              name={step.name}
              step={step}
              feed={feed(index)}
              open={index === firstFault || cases.length === 1}
            />
          ))}
        </Card>
      )}
      {files.length > 0 && (
        <Card title="Collected files">
          <StoredFiles files={files.map((file) => ({ ...file, note: `${file.case} · ${size(file.size)}` }))} />
        </Card>
      )}
      <Card title="Submission">
        <When loaded={submitted}>
          {({ source, compile, command, files }) => (
            <>
              <div class="texts padded">
                <Text label="Source" text={source} />
                <Text label="Compile" text={compile} />
                <Text label="Command" text={command} />
                <Text label="Metadata" text={JSON.stringify(run.metadata, null, 2)} />
              </div>
              <StoredFiles files={files ?? []} />
            </>
          )}
        </When>
      </Card>
    </>
  );
}

export function RunPage({ id }: { id: string }) {
  // A result can be large, and does not change.
  const [ended, setEnded] = useState(false);
  const loaded = useLoad(id, () => get<Run>(`runs/${id}`), ended ? undefined : ["run"]);
  const status = loaded.data?.status;
  useEffect(() => setEnded(status !== undefined && status !== "queued" && status !== "running"), [status]);
  const action = useAction(loaded.reload);
  const go = useGo();
  const retry = async () => go(`runs/${(await post<{ id: string }>(`runs/${id}/retry`)).id}`);
  return (
    <>
      <Header title={`Run ${shortRunId(id)}`} parent="Runs" about={<code>{id}</code>}>
        {status && !ended && (
          <button type="button" onClick={() => action.run(() => request("DELETE", `runs/${id}?erase=false`))}>
            Cancel
          </button>
        )}
        {ended && (
          <>
            <button type="button" onClick={() => action.run(retry)}>
              Retry
            </button>
            <Danger
              label="Erase"
              question="Erase this run?"
              consequence="Its submission and its result are removed for good."
              action={() => request("DELETE", `runs/${id}`).then(() => go("runs"))}
            />
          </>
        )}
      </Header>
      <Problem error={action.error} />
      <When loaded={loaded}>{(run) => <Result run={run} />}</When>
    </>
  );
}
