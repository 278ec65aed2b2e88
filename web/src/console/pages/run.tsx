import { useEffect, useState } from "preact/hooks";
import { get, hasStatus, messageOf, post, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Badge, Card, Facts, Header, Notice, Problem, Text, When } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Danger } from "../parts/dialog";
import { FileList, fromBase64 } from "../parts/file-list";
import { between, metadataValues, RunLink, Submitter, scoreOf, shortRunId, shortVersion } from "../parts/run-labels";
import { link, useGo } from "../route";
import type { Run, RunRequest, RunSetup } from "../run-types";
import { RunResult } from "./run-result";
import { WhyItWaits } from "./run-wait";

function RunFacts({ run }: { run: Run }) {
  const { callback, executionEnvironmentId: environment, problem, key, toolchain } = run;
  return (
    <Facts
      facts={[
        [run.verdict ? "Verdict" : "Status", <Badge value={run.verdict ?? run.status} />],
        ["Score", scoreOf(run) && <strong>{scoreOf(run)}</strong>],
        ["Student", run.metadata && <Submitter run={{ ...run, key: undefined }} />],
        ["Key", key && <a href={link("runs", { search: key })}>{key}</a>],
        ["Problem", problem && <a href={`#/problems/${problem}`}>{problem}</a>],
        ["Its version", problem && <code title={run.problemVersion}>{shortVersion(run.problemVersion)}</code>],
        ["Retry of", run.retryOf && <RunLink id={run.retryOf} />],
        ["Language", toolchain && `${toolchain.language} ${toolchain.version ?? ""}`],
        ["Environment", <a href={`#/environments/${environment}`}>id {environment}</a>],
        ["Image", run.image && <span title={run.digest ?? undefined}>{run.image}</span>],
        ["Graded on", run.node],
        ["Token", run.dialect ? `${run.owner}, through ${run.dialect}` : run.owner],
        ["Priority", run.priority],
        ["Attempts", run.attempts],
        ["Queued", new Date(run.queuedAt).toLocaleString([], { timeZoneName: "short" })],
        ["Waited", between(run.queuedAt, run.startedAt)],
        ["Took", between(run.startedAt, run.finishedAt)],
        ["Webhook", callback && [callback.status, callback.error].filter(Boolean).join(": ")],
      ]}
    />
  );
}

function Submitted({ run, submitted }: { run: Run; submitted: RunRequest }) {
  const files = (submitted.files ?? []).map(({ path, text, content }) => ({
    path,
    load: async () => (typeof text === "string" ? new Blob([text]) : fromBase64(content ?? "")),
  }));
  // For a native run, each case shows these.
  const { compile, command, stdin, expectedOutput }: RunRequest = run.dialect ? submitted : {};
  if (!submitted.source && !command && files.length === 0) return <p class="padded muted">It brought no files.</p>;
  return (
    <>
      <div class="texts padded">
        <Text label="Source" text={submitted.source} />
        <Text label="Compile" text={compile} />
        <Text label="Command" text={command} />
        <Text label="Input" text={stdin} />
        <Text label="Expected" text={expectedOutput} />
      </div>
      <FileList files={files} />
    </>
  );
}

function Metadata({ run }: { run: Run }) {
  const values = metadataValues(run.metadata);
  if (values.length === 0) return null;
  return (
    <Card title="Metadata">
      <dl class="given padded">
        {values.map(([name, value]) => (
          <>
            <dt>{name}</dt>
            <dd>
              <a href={link("runs", { search: value })} title="Find the runs with this value">
                {value}
              </a>
            </dd>
          </>
        ))}
      </dl>
    </Card>
  );
}

function Graded({ run }: { run: Run }) {
  const { data: setup, error } = useLoad(run.id, () => get<RunSetup>(`runs/${run.id}/cases`));
  if (!run.limits) return null;
  if (!setup && error === undefined) return <div class="loading" role="status" aria-label="Loading" />;
  return (
    <>
      {error !== undefined && !run.dialect && (
        <Notice tone={hasStatus(error, 410) ? "info" : "warn"}>
          Commands, files and input cannot be shown: {messageOf(error)}.
        </Notice>
      )}
      <RunResult run={run} limits={run.limits} setup={setup} />
    </>
  );
}

function Details({ run }: { run: Run }) {
  const submitted = useLoad(run.id, () => get<RunRequest>(`runs/${run.id}/request`));
  return (
    <>
      {run.retriedAs && (
        <Notice tone="info">
          This submission was queued again. Its later result is in run <RunLink id={run.retriedAs} />.
        </Notice>
      )}
      {run.status === "queued" && <WhyItWaits run={run} notBefore={submitted.data?.notBefore} />}
      {run.trimmed && <Notice tone="warn">Its outputs were dropped to make room.</Notice>}
      {run.error && (
        <Notice tone={run.status === "failed" ? "bad" : "warn"}>
          {run.status === "failed" && <strong>This is no grade, and not the student's doing: </strong>}
          {run.error}
        </Notice>
      )}
      <RunFacts run={run} />
      {run.status === "done" && <Graded run={run} />}
      <Card title="Submission">
        <When loaded={submitted}>{(submitted) => <Submitted run={run} submitted={submitted} />}</When>
      </Card>
      <Metadata run={run} />
    </>
  );
}

export function RunPage({ id }: { id: string }) {
  // A result can be large, and does not change.
  const [ended, setEnded] = useState(false);
  const go = useGo();
  const loaded = useLoad(id, () => get<Run>(`runs/${id}?reveal=true`), ended ? undefined : ["run"]);
  const status = loaded.data?.status;
  const isUnfinished = status === "queued" || status === "running";
  useEffect(() => setEnded(status !== undefined && !isUnfinished), [status, isUnfinished]);
  const action = useAction();
  const retry = async () => go(`runs/${(await post<{ id: string }>(`runs/${id}/retry`)).id}`);
  return (
    <>
      <Header title={`Run ${shortRunId(id)}`} parent="Runs" about={<code>{id}</code>}>
        {isUnfinished && (
          <Danger
            label="Cancel"
            confirm="Cancel the run"
            question="Cancel this run?"
            consequence="The submission gets no grade, unless you retry it."
            action={() => request("DELETE", `runs/${id}?erase=false`).then(loaded.reload)}
          />
        )}
        {status && !isUnfinished && (
          <>
            {!loaded.data?.retriedAs &&
              (status === "done" ? (
                <Danger
                  label="Retry"
                  class=""
                  question="Grade this submission again?"
                  consequence="The new mark takes the place of this one, and its webhook is sent again."
                  action={retry}
                />
              ) : (
                <ActionButton action={action} work={retry}>
                  Retry
                </ActionButton>
              ))}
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
      <When loaded={loaded}>{(run) => <Details run={run} />}</When>
    </>
  );
}
