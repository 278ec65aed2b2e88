// The result of a run that is done: its groups, its cases and the files that were collected.

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { duration, size } from "../../format";
import { Badge, Card, Table } from "../parts/basics";
import { FileList, fromBase64 } from "../parts/file-list";
import { Fold } from "../parts/fold";
import { Output } from "../parts/output";
import { Picture, pictureType, SIGNATURE_BYTES, SVG } from "../parts/picture";
import { Portions } from "../parts/portions";
import { scoreOf } from "../parts/run-labels";
import type { CaseResult, CollectedFile, Limits, Run, RunSetup, Step } from "../run-types";
import { CaseDetails, Ending, Given } from "./run-case";

/** With more cases than this, those that failed are shown alone at first. */
const FEW_CASES = 12;

const hasFailed = ({ verdict }: Step) => verdict !== "ok" && verdict !== "skipped";

type StepFoldProps = { name: string; step: Step & Partial<CaseResult>; open: boolean; children: ComponentChildren };

function StepFold({ name, step, open, children }: StepFoldProps) {
  const usage = [duration(step.wallTimeMs), `CPU ${duration(step.cpuTimeMs)}`, size(step.memoryKb * 1024)];
  const remarks = [step.hidden && "hidden", step.group, ...(step.verdict === "skipped" ? [] : usage)];
  const summary = (
    <>
      <bdi class="grow">{name}</bdi>
      <small>{remarks.filter(Boolean).join(" · ")}</small>
      <span class="points">{scoreOf(step)}</span>
      <Badge value={step.verdict} />
    </>
  );
  return (
    <Fold summary={summary} startsOpen={open}>
      {children}
    </Fold>
  );
}

function Compile({ step, limits, command }: { step: Step; limits: Limits; command?: string | null }) {
  const { compileTimeLimit, compileMemoryLimit = limits.memoryLimit } = limits;
  return (
    <StepFold name="Compile" step={step} open={hasFailed(step)}>
      <Ending step={step} />
      <Output label="stdout" text={step.stdout} />
      <Output label="stderr" text={step.stderr} />
      <Given
        command={command}
        limits={[compileTimeLimit !== null && `${compileTimeLimit} s`, `${compileMemoryLimit} MB`]}
      />
    </StepFold>
  );
}

function Cases({ run, limits, setup }: { run: Run; limits: Limits; setup?: RunSetup }) {
  const { cases = [], compile } = run;
  const firstFault = cases.findIndex(hasFailed);
  const [onlyFailed, setOnlyFailed] = useState(cases.length > FEW_CASES && firstFault >= 0);
  const passed = cases.filter(({ verdict }) => verdict === "ok").length;
  const tools = cases.length > 0 && (
    <>
      {firstFault >= 0 && cases.length > 1 && (
        <label class="check">
          <input type="checkbox" checked={onlyFailed} onChange={() => setOnlyFailed(!onlyFailed)} />
          Only failed cases
        </label>
      )}
      <span class="muted">{`${passed} of ${cases.length} passed`}</span>
    </>
  );
  const fold = (result: CaseResult, index: number) =>
    (!onlyFailed || hasFailed(result)) && (
      <StepFold key={index} name={result.name} step={result} open={index === firstFault || cases.length === 1}>
        <CaseDetails
          route={`runs/${run.id}/cases/${index + 1}`}
          index={index}
          result={result}
          limits={limits}
          setup={setup}
        />
      </StepFold>
    );
  return (
    <Card title="Cases" tools={tools}>
      {compile && <Compile step={compile} limits={limits} command={setup?.compile} />}
      {cases.map(fold)}
    </Card>
  );
}

function Groups({ groups = [], cases = [] }: Run) {
  if (groups.length === 0) return null;
  return (
    <Card title="Groups">
      <Table columns={["Group", "Verdict", "Points", "Cases passed"]}>
        {groups.map((group) => {
          const own = cases.filter((each) => each.group === group.name);
          const passed = own.filter(({ verdict }) => verdict === "ok").length;
          return (
            <tr key={group.name}>
              <td>
                <bdi>{group.name}</bdi>
              </td>
              <td>
                <Badge value={group.verdict} />
              </td>
              <td data-label="Points">{scoreOf(group)}</td>
              <td data-label="Cases passed">{own.length > 0 ? `${passed} of ${own.length}` : "–"}</td>
            </tr>
          );
        })}
      </Table>
    </Card>
  );
}

function Plot({ file, type }: { file: CollectedFile; type: string }) {
  const content = useMemo(() => fromBase64(file.content), [file.content]);
  return (
    <figure>
      <Picture name={file.path} content={content} type={type} />
      <figcaption>
        <bdi>{file.path}</bdi> · case <bdi>{file.case}</bdi>
      </figcaption>
    </figure>
  );
}

function Collected({ files = [] }: Run) {
  if (files.length === 0) return null;
  // An SVG can take long to draw, so it waits for a click.
  const plots = files.flatMap((file, index) => {
    const type = pictureType(atob(file.content.slice(0, SIGNATURE_BYTES)));
    return type && type !== SVG ? <Plot key={index} file={file} type={type} /> : [];
  });
  const listed = files.map(({ path, content, truncated, ...file }) => ({
    path,
    note: `case ${file.case} · ${size(file.size)}${truncated ? " · too large to keep" : ""}`,
    load: truncated ? undefined : async () => fromBase64(content),
  }));
  return (
    <Card title="Collected files">
      <Portions items={plots} size={6}>
        {(shown) => <div class="pictures">{shown}</div>}
      </Portions>
      <FileList files={listed} />
    </Card>
  );
}

export function RunResult({ run, limits, setup }: { run: Run; limits: Limits; setup?: RunSetup }) {
  return (
    <>
      <Groups {...run} />
      <Cases run={run} limits={limits} setup={setup} />
      <Collected {...run} />
    </>
  );
}
