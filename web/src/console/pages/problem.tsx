import { useState } from "preact/hooks";
import { count, size } from "../../format";
import { get, post, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Ago, Card, Empty, Facts, Header, Notice, Problem, Table, When } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Danger } from "../parts/dialog";
import { Portions } from "../parts/portions";
import { download, getBlob, Preview } from "../parts/preview";
import { RunLink, shortVersion } from "../parts/run-labels";
import { link, useGo } from "../route";
import type { ProblemCase, ProblemDetails, ProblemResult, RetriedRuns } from "../run-types";
import { Results, Spread } from "./problem-results";
import { findProblem, UPLOAD } from "./problem-upload";

const SHOWN_REFUSALS = 5;

function ProblemFacts({ problem }: { problem: ProblemDetails }) {
  const { executionEnvironmentId: environment, cpuTimeLimit, memoryLimit } = problem;
  return (
    <Facts
      facts={[
        ["Version", <code title={problem.version}>{shortVersion(problem.version)}</code>],
        ["Changed", <Ago time={problem.updatedAt} />],
        ["Judged by", problem.judgedBy],
        ["Time for each case", `${problem.timeLimit} s${cpuTimeLimit ? `, CPU ${cpuTimeLimit} s` : ""}`],
        ["Memory", memoryLimit ? `${memoryLimit} MB` : "the environment's"],
        ["Languages", problem.languages.join(", ") || "any"],
        ["Accepted files", problem.accept?.join(", ")],
        ["Environment", environment === null ? null : <a href={`#/environments/${environment}`}>id {environment}</a>],
        ["Owner", problem.owner],
        ["Shared with", problem.sharedWith?.join(", ") || "nobody"],
      ]}
    />
  );
}

function Cases({ id, cases }: { id: string; cases: ProblemCase[] }) {
  const [open, setOpen] = useState<{ name: string; route: string }>();
  const row = ({ name, ...each }: ProblemCase, index: number) => {
    const part = (label: string, part: string, suffix: string, bytes: number | null) => {
      const file = { name: `${name}.${suffix}`, route: `problems/${id}/cases/${index + 1}/${part}` };
      return (
        <td data-label={label}>
          {bytes ? (
            <button type="button" class="link" title={`${label} of ${name}`} onClick={() => setOpen(file)}>
              {size(bytes)}
            </button>
          ) : (
            "–"
          )}
        </td>
      );
    };
    return (
      <tr key={index}>
        <td>
          <bdi>{name}</bdi> {each.hidden && <small>hidden</small>}
        </td>
        <td data-label="Group">{each.group ?? "–"}</td>
        {part("Input", "stdin", "in", each.stdinBytes)}
        {part("Expected output", "expectedOutput", "ans", each.expectedOutputBytes)}
      </tr>
    );
  };
  return (
    <Card title={count(cases.length, "case")}>
      <Portions items={cases} size={25}>
        {(shown) => <Table columns={["Case", "Group", "Input", "Expected output"]}>{shown.map(row)}</Table>}
      </Portions>
      {open && <Preview name={open.name} load={() => getBlob(open.route)} closed={() => setOpen(undefined)} />}
    </Card>
  );
}

function Regraded({ retried, refused, refusals }: RetriedRuns) {
  return (
    <Notice tone={refused > 0 ? "warn" : "good"}>
      {count(retried, "submission")} queued again. {refused > 0 && `${refused} could not be, and keep their results:`}
      {refusals.slice(0, SHOWN_REFUSALS).map(({ id, message }) => (
        <span key={id} class="line">
          <RunLink id={id} /> {message}
        </span>
      ))}
    </Notice>
  );
}

export function ProblemPage({ id }: { id: string }) {
  const go = useGo();
  const details = useLoad(id, () => findProblem(id), []);
  // The results can be many, so they are polled, and not read again for every run of an exam.
  const loaded = useLoad(id, () => get<{ results: ProblemResult[] }>(`problems/${id}/results`), []);
  const [regraded, setRegraded] = useState<RetriedRuns>();
  const action = useAction();
  const [problem, results] = [details.data, loaded.data?.results ?? []];
  // A cancelled submission was withdrawn, and a regrade leaves it alone.
  const standing = results.filter(({ status }) => status !== "cancelled");
  const outdated = standing.filter(({ problemVersion }) => problemVersion !== problem?.version).length;
  const outdatedOrFailed = standing.filter((run) => run.problemVersion !== problem?.version || run.status === "failed");
  // Results that are too many to be shown can still be graded again.
  const isUncounted = loaded.data === undefined && loaded.error !== undefined;
  const regrade = (label: string, which: string, query: string) => (
    <Danger
      label={label}
      class=""
      question={`Grade ${which} again?`}
      consequence="Each gets a new run against the newest version, whose mark takes the place of the former one. Their webhooks are sent again. The former runs stay in the list of runs."
      action={() => post<RetriedRuns>(`problems/${id}/regrade${query}`).then(setRegraded).then(loaded.reload)}
    />
  );
  const unfinished = results.filter(({ status }) => status === "queued" || status === "running").length;
  return (
    <>
      <Header title={problem?.name ?? id} parent="Problems" about={problem?.name && <code>{id}</code>}>
        {results.length > 0 && (
          <ActionButton action={action} work={() => download(`${id}.csv`, `problems/${id}/results?format=csv`)}>
            Download CSV
          </ActionButton>
        )}
        {problem && standing.length > 0 && regrade("Regrade", count(standing.length, "submission"), "")}
        {problem && isUncounted && (
          <>
            {regrade("Regrade", "all submissions", "")}
            {regrade("Regrade outdated", "the failed submissions and those of older versions", "?outdated=true")}
          </>
        )}
        {problem && (
          <>
            <a class="button" href={link(`problems/${UPLOAD}`, { id })}>
              Upload a new version
            </a>
            <Danger
              label="Delete"
              question={`Delete the problem ${id}?`}
              consequence="Its cases are removed for good, and new submissions to it are refused. Its results stay."
              action={() => request("DELETE", `problems/${id}`).then(() => go("problems"))}
            />
          </>
        )}
      </Header>
      <Problem error={action.error} />
      {regraded && <Regraded {...regraded} />}
      {problem === null && loaded.data && <Notice tone="info">This problem has been deleted. Its results stay.</Notice>}
      {problem?.warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
      {problem && outdated > 0 && (
        <div class="row">
          <div class="grow">
            <Notice tone="warn">An older version graded {count(outdated, "submission")}.</Notice>
          </div>
          {regrade("Regrade these", count(outdatedOrFailed.length, "submission"), "?outdated=true")}
        </div>
      )}
      {unfinished > 0 && <Notice tone="info">Still to be graded: {count(unfinished, "submission")}.</Notice>}
      <When loaded={details}>{(problem) => problem && <ProblemFacts problem={problem} />}</When>
      <When loaded={loaded}>
        {({ results }) =>
          results.length === 0 ? (
            <Empty icon="runs" title="No submissions yet">
              <p>
                Hand one in with <code>tidepool runs submit --problem {id} FILE</code>.
              </p>
            </Empty>
          ) : (
            <>
              <Spread results={results} />
              <Results results={results} version={problem?.version} />
            </>
          )
        }
      </When>
      {problem?.cases && <Cases id={id} cases={problem.cases} />}
    </>
  );
}
