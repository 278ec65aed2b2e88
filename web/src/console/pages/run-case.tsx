// One case of a run: what it was given, what it printed, and how it was judged.

import { duration, size } from "../../format";
import { request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Badge, Problem, SHOWN_CHARACTERS, Table, When } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Difference } from "../parts/difference";
import { findMismatch, wholeExcerpt } from "../parts/difference-rows";
import { FileList } from "../parts/file-list";
import { Output } from "../parts/output";
import { Portions } from "../parts/portions";
import { download, getBlob } from "../parts/preview";
import { points } from "../parts/run-labels";
import type {
  CaseResult,
  Excerpt,
  Limits,
  Mismatch,
  RunSetup,
  Scored,
  SetupFile,
  Step,
  TestResult,
} from "../run-types";

/** Of larger outputs, the difference shows the result's excerpts. */
const MAX_COMPARED_BYTES = 8 << 20;

// A byte-order mark may be the very difference.
const decode = (bytes: Uint8Array) => new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);

/** Reads no more of a response than its first `limit` bytes. */
async function readStart(route: string, limit: number): Promise<Uint8Array> {
  const reader = (await request("GET", route)).body?.getReader();
  const chunks: BlobPart[] = [];
  for (let length = 0; reader && length < limit; ) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    length += value.length;
  }
  await reader?.cancel();
  return new Uint8Array(await new Blob(chunks).slice(0, limit).arrayBuffer());
}

export function Ending({ step }: { step: Step }) {
  const remarks = [
    step.signal ? `Ended by ${step.signal}` : `Exit code ${step.exitCode}`,
    step.message,
    step.extraTimeMs && `it waited ${duration(step.extraTimeMs)}, which was added to its time`,
    step.truncated && "the output was cut",
    step.processesLeftBehind && `processes left behind: ${step.processesLeftBehind}`,
    !step.stdout && !step.stderr && !step.truncated && "no output",
  ];
  return <p>{step.verdict === "skipped" ? `Not run: ${step.message}` : remarks.filter(Boolean).join(" · ")}</p>;
}

/** The command and the limits of a step. */
export function Given({ command, limits }: { command?: string | null; limits: (string | false)[] }) {
  return (
    <dl class="given">
      {command && (
        <>
          <dt>Command</dt>
          <dd>
            <code>{command}</code>
          </dd>
        </>
      )}
      <dt>Limits</dt>
      <dd>{limits.filter(Boolean).join(" · ")}</dd>
    </dl>
  );
}

const quote = (word: string) => (/^[\w./=+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function Tests({ tests, score, maxScore }: Scored & { tests: TestResult[] }) {
  const worth = (maxScore ?? tests.length) / tests.length;
  // After a crash or a limit, the tests that passed earn nothing either.
  const earned = (score ?? 0) / tests.filter(({ status }) => status === "passed").length;
  const failedFirst = tests.toSorted((a, b) => Number(a.status === "passed") - Number(b.status === "passed"));
  const row = (test: TestResult, index: number) => (
    <tr key={index}>
      <td class="whole">
        <bdi>{test.name}</bdi>
        <Output label="Message" text={test.message} />
      </td>
      <td>
        <Badge value={test.status} />
      </td>
      <td
        data-label="Points"
        class="unbroken"
      >{`${points(test.status === "passed" ? earned : 0)} / ${points(worth)}`}</td>
      <td class="minor unbroken">{test.timeMs === null ? "–" : duration(test.timeMs)}</td>
    </tr>
  );
  return (
    <section class="card inset" aria-label="Tests">
      <Portions items={failedFirst} size={100}>
        {(shown) => <Table columns={["Test", "Result", "Points", "Took"]}>{shown.map(row)}</Table>}
      </Portions>
    </section>
  );
}

function CaseFiles({ route, own, shared }: { route: string; own: SetupFile[]; shared: SetupFile[] }) {
  const ownPaths = new Set(own.map(({ path }) => path));
  const files = [...own, ...shared.filter(({ path }) => !ownPaths.has(path))].map(({ path, ...file }) => ({
    path,
    note: [ownPaths.has(path) && "this case only", file.readonly && "read-only", size(file.size)]
      .filter(Boolean)
      .join(" · "),
    load: () => getBlob(`${route}/file?${new URLSearchParams({ path })}`),
  }));
  if (files.length === 0) return null;
  return (
    <section class="card inset" aria-label="Files">
      <FileList files={files} />
    </section>
  );
}

interface CaseProps {
  /** The case's own, below /api/v1. */
  route: string;
  index: number;
  result: CaseResult;
  limits: Limits;
  /** Left out where it can no longer be told. */
  setup?: RunSetup;
}

/** The start of the input and of the expected output, and the mismatch with as much around it as has been kept. */
async function loadTexts({ route, index, result, setup }: CaseProps) {
  const given = setup?.cases[index];
  const expectedBytes = given?.expectedOutputBytes ?? 0;
  const isCompared =
    result.verdict === "wrong_answer" &&
    setup?.judgedBy === "comparison" &&
    !result.truncated &&
    expectedBytes <= MAX_COMPARED_BYTES &&
    result.stdout.length <= MAX_COMPARED_BYTES;
  const read = (part: string, limit: number) => (limit ? readStart(`${route}/${part}`, limit) : new Uint8Array());
  const [stdin, expected, stdout] = await Promise.all([
    read("stdin", Math.min(given?.stdinBytes ?? 0, SHOWN_CHARACTERS)),
    read("expectedOutput", Math.min(expectedBytes, isCompared ? Infinity : SHOWN_CHARACTERS)),
    read("stdout?reveal=true", isCompared ? Infinity : 0),
  ]);
  const widen = (bytes: Uint8Array, { offset }: Excerpt) =>
    wholeExcerpt(decode(bytes.subarray(0, offset)), decode(bytes.subarray(offset)));
  let mismatch: Mismatch | undefined = result.mismatch;
  if (isCompared && given) {
    mismatch = mismatch
      ? { expected: widen(expected, mismatch.expected), actual: widen(stdout, mismatch.actual) }
      : findMismatch(decode(expected), decode(stdout), given.compare);
  }
  return { stdin: decode(stdin), expected: decode(expected), mismatch };
}

export function CaseDetails(props: CaseProps) {
  const { route, index, result, limits, setup } = props;
  const given = setup?.cases[index];
  const texts = useLoad(route, () => loadTexts(props));
  const action = useAction();
  const cpuTimeLimit = result.cpuTimeLimit ?? limits.cpuTimeLimit;
  const stream = (label: string, part: string, text: string, isCut?: boolean) => {
    const work = () => download(`case-${index + 1}.${part}`, `${route}/${part}?reveal=true`);
    const tools = (
      <ActionButton class="quiet" title={`Download: ${label}`} action={action} work={work}>
        Download
      </ActionButton>
    );
    return <Output label={label} text={text} isCut={isCut} tools={tools} />;
  };
  return (
    <>
      <Ending step={result} />
      <Output
        label={result.hidden ? "Feedback, hidden from the student" : "Feedback for the student"}
        text={result.feedback}
      />
      <Output label="Notes for the teacher" text={result.notes} />
      {!!result.tests?.length && <Tests tests={result.tests} score={result.score} maxScore={result.maxScore} />}
      <When loaded={texts}>
        {({ stdin, expected, mismatch }) => (
          <>
            {mismatch && <Difference mismatch={mismatch} compare={given?.compare} />}
            <div class="texts short">
              {stream("Input", "stdin", stdin, (given?.stdinBytes ?? 0) > SHOWN_CHARACTERS)}
              {stream("Expected", "expectedOutput", expected, (given?.expectedOutputBytes ?? 0) > SHOWN_CHARACTERS)}
              {stream("stdout", "stdout", result.stdout)}
            </div>
          </>
        )}
      </When>
      {stream("stderr", "stderr", result.stderr)}
      <Problem error={action.error} />
      <Given
        command={given && [given.command ?? setup?.command, ...given.arguments.map(quote)].join(" ")}
        limits={[
          `${result.timeLimit ?? limits.timeLimit} s`,
          cpuTimeLimit !== null && `CPU ${cpuTimeLimit} s`,
          `${limits.memoryLimit} MB`,
          `${size(limits.outputLimit)} of output`,
        ]}
      />
      {setup && given && <CaseFiles route={route} own={given.files} shared={setup.files} />}
    </>
  );
}
