// Uploads a package: the server grades the package's own solutions, and the problem is stored if they agree.

import { useEffect, useState } from "preact/hooks";
import { count, duration } from "../../format";
import { get, hasStatus, listEnvironments, nameOf, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Badge, Card, Header, Notice, Problem, Table, When } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Danger } from "../parts/dialog";
import { RunLink, scoreOf } from "../parts/run-labels";
import { useQuery } from "../route";
import type { ProblemDetails, Verification } from "../run-types";
import type { Environment } from "../types";

/** Stands in the address in place of a problem's id, which cannot start with a plus. */
export const UPLOAD = "+upload";

interface Upload {
  id: string;
  file: File;
  /** For both the verification and the problem. */
  options: URLSearchParams;
  sharedWith: string[];
}

/** A line of the server's answer. The last has `verification` or `error`. */
interface Progress {
  endedRuns: number;
  verification?: Verification;
  error?: string;
}

/** An upload whose verification has ended. */
type Verified = Progress & { upload: Upload; replaces: boolean };

const sendZip = (method: string, route: string, body: File, signal?: AbortSignal) =>
  request(method, route, undefined, { body, signal, headers: { "content-type": "application/zip" } });

async function verify({ file, options }: Upload, signal: AbortSignal, report: (progress: Progress) => void) {
  const { body } = await sendZip("POST", `verifications?${options}`, file, signal);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    const progress: Progress | null = JSON.parse(lines.at(-1) ?? "null");
    if (progress?.verification || progress?.error) return progress;
    if (progress) report(progress);
  }
  throw new Error("The server broke the verification off. Nothing was stored.");
}

/** Gives `null` for a problem that is not there. */
export const findProblem = (id: string) =>
  get<ProblemDetails>(`problems/${encodeURIComponent(id)}`).catch((error) =>
    hasStatus(error, 404) ? null : Promise.reject(error),
  );

const agrees = (verification?: Verification) => !!verification && verification.agreed === verification.graded;

function store({ upload: { id, file, options, sharedWith }, verification }: Verified) {
  const query = new URLSearchParams([...options, ...sharedWith.map((name) => ["sharedWith", name])]);
  if (verification?.timeLimitIsDerived) query.set("cpuTimeLimit", String(verification.cpuTimeLimit));
  return sendZip("PUT", `problems/${id}?${query}`, file);
}

function Report({ verification }: { verification: Verification }) {
  const { solutions, agreed, graded, cpuTimeLimit, timeLimitIsDerived, warnings } = verification;
  const summary = [
    `${agreed} of ${count(graded, "solution")} agree`,
    solutions.length > graded && `${solutions.length - graded} skipped`,
    cpuTimeLimit && `time limit ${cpuTimeLimit} s${timeLimitIsDerived ? ", derived from their times" : ""}`,
  ];
  return (
    <Card title="Verification" tools={<span class="muted">{summary.filter(Boolean).join(" · ")}</span>}>
      {warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
      <Table columns={["Solution", "Result", "Verdict", "Score", "CPU", "Run"]}>
        {solutions.map((row) => (
          <tr key={row.solution}>
            <td class="whole">
              <bdi>{row.solution}</bdi>
              {row.reason && <p class="reason">{row.reason}</p>}
            </td>
            <td data-label="Result">
              <Badge value={row.result} />
            </td>
            <td data-label="Verdict">{row.verdict ? <Badge value={row.verdict} /> : "–"}</td>
            <td data-label="Score" class="unbroken">
              {scoreOf(row) ?? "–"}
            </td>
            <td data-label="CPU" class="unbroken">
              {row.cpuTimeMs === null ? "–" : duration(row.cpuTimeMs)}
            </td>
            <td data-label="Run">{row.run ? <RunLink id={row.run} inNewTab /> : "–"}</td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

/** Asks before a package that is in doubt, or that replaces a problem, is stored. */
function Decision({ verified, keep }: { verified: Verified; keep(): Promise<unknown> }) {
  const action = useAction();
  const { verification, error, replaces, upload } = verified;
  const doubt = error ? `It could not be verified: ${error}.` : "Not every solution gets the verdict of its folder.";
  return (
    <>
      <Notice tone={agrees(verification) ? "info" : "warn"}>
        <strong>Not stored yet.</strong> {agrees(verification) ? "It is verified." : doubt}
        {replaces && ` There is a problem ${upload.id} already.`}
      </Notice>
      <div class="row">
        {replaces ? (
          <Danger
            label="Replace the problem"
            question={`Replace ${upload.id}?`}
            consequence="New submissions are graded by this package, with the environment, time limit and accepted files of this form. Earlier results stay as they are until you regrade, and their former cases are not kept."
            action={keep}
          />
        ) : (
          <ActionButton action={action} work={keep}>
            Store it anyway
          </ActionButton>
        )}
      </div>
      <Problem error={action.error} />
    </>
  );
}

function read(form: HTMLFormElement): Upload {
  const data = new FormData(form);
  const text = (name: string) => String(data.get(name)).trim();
  return {
    id: text("id"),
    file: data.get("file") as File,
    options: new URLSearchParams([
      ...["executionEnvironmentId", "cpuTimeLimit"].map((name) => [name, text(name)]),
      ...(text("accept").match(/\S+/g) ?? []).map((pattern) => ["accept", pattern]),
    ]),
    sharedWith: text("sharedWith").match(/[^\s,]+/g) ?? [],
  };
}

/** `former` is the problem that the package is to replace. It starts out with that one's settings. */
function Fields({ former, environments }: { former: ProblemDetails | null; environments: Environment[] }) {
  const [typedId, setTypedId] = useState(former?.id);
  const [environment, setEnvironment] = useState(String(former?.executionEnvironmentId ?? ""));
  const [fileName, setFileName] = useState("");
  const suggestedId = fileName.replace(/\.(zip|kpp)$/i, "").replace(/[^\w.-]+/g, "-");
  return (
    <div class="fields upload">
      <label class="field">
        Package
        <input
          name="file"
          type="file"
          accept=".zip,.kpp"
          required
          onChange={({ currentTarget }) => setFileName(currentTarget.files?.[0]?.name ?? "")}
        />
        <small>A zip in the ICPC format, with data/secret and submissions/accepted.</small>
      </label>
      <label class="field">
        Id
        <input
          name="id"
          value={typedId ?? suggestedId}
          required
          pattern="[A-Za-z0-9][\w.\-]{0,62}"
          title="Up to 63 letters, digits, dots, dashes or underscores"
          onInput={({ currentTarget }) => setTypedId(currentTarget.value)}
        />
        <small>Submissions name the problem by it.</small>
      </label>
      <label class="field">
        Environment
        <select
          name="executionEnvironmentId"
          value={environment}
          onChange={({ currentTarget }) => setEnvironment(currentTarget.value)}
        >
          <option value="">The first that serves a submission's language</option>
          {environments.map((environment) => (
            <option key={environment.id} value={environment.id}>
              {nameOf(environment)}
            </option>
          ))}
        </select>
      </label>
      <label class="field">
        CPU time for each case (s)
        <input
          name="cpuTimeLimit"
          type="number"
          min="0.001"
          step="any"
          defaultValue={former?.hasDefaultTimeLimit ? undefined : (former?.cpuTimeLimit ?? undefined)}
        />
        <small>If empty: the package's, or one that is derived from its solutions.</small>
      </label>
      <label class="field">
        Accepted files
        <input name="accept" defaultValue={former?.accept?.join(" ")} placeholder="*.py Main.java" />
        <small>Patterns, with spaces between them. If empty, a submission may bring any file.</small>
      </label>
      <label class="field">
        Shared with
        <input name="sharedWith" defaultValue={former?.sharedWith?.join(", ")} placeholder="lms" />
        <small>The tokens that may submit, with commas between them. If empty, the sharing stays as it is.</small>
      </label>
    </div>
  );
}

export function UploadPage() {
  const formerId = useQuery()[0].get("id") ?? "";
  const choices = useLoad(formerId, () => Promise.all([formerId ? findProblem(formerId) : null, listEnvironments()]));
  const [progress, setProgress] = useState<Progress>();
  const [verified, setVerified] = useState<Verified>();
  const [isStored, setStored] = useState(false);
  const action = useAction();
  const [leaving] = useState(() => new AbortController());
  useEffect(() => () => leaving.abort(), [leaving]);

  const keep = async (verified: Verified) => {
    // Someone may have taken the id while the question stood.
    if (!verified.replaces && (await findProblem(verified.upload.id)))
      return setVerified({ ...verified, replaces: true });
    await store(verified);
    setStored(true);
  };
  const send = async (upload: Upload) => {
    setProgress(undefined);
    setVerified(undefined);
    setStored(false);
    const end = await verify(upload, leaving.signal, setProgress);
    const verified = { ...end, upload, replaces: !!(await findProblem(upload.id)) };
    setVerified(verified);
    if (agrees(end.verification) && !verified.replaces) await keep(verified);
  };
  const step = verified ? "Storing" : progress ? `Verifying, ${count(progress.endedRuns, "run")} graded` : "Uploading";
  return (
    <>
      <Header
        title="Upload a package"
        parent="Problems"
        about="Its own solutions are graded first, and each must get the verdict that its folder names."
      />
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          const upload = read(event.currentTarget);
          action.run(() => send(upload));
        }}
      >
        <When loaded={choices}>
          {([former, environments]) => <Fields former={former} environments={environments} />}
        </When>
        <div class="row end submit">
          <span class="muted grow" role="status">
            {action.busy && `${step}…${verified ? "" : " If you leave this page, nothing is stored."}`}
          </span>
          <button type="submit" class="primary" aria-busy={action.busy} disabled={!choices.data}>
            Verify and store
          </button>
        </div>
      </form>
      <Problem error={action.error} />
      {verified && isStored && (
        <Notice tone="good">
          <strong>{agrees(verified.verification) ? "Verified and stored." : "Stored."}</strong> Go to the problem{" "}
          <a href={`#/problems/${verified.upload.id}`}>{verified.upload.id}</a>.
        </Notice>
      )}
      {verified && !isStored && !action.busy && <Decision verified={verified} keep={() => keep(verified)} />}
      {verified?.verification && <Report verification={verified.verification} />}
    </>
  );
}
