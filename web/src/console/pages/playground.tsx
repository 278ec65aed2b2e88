import { useEffect, useRef, useState } from "preact/hooks";
import { get, hasStatus, listEnvironments, nameOf, post, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Card, Empty, Header, Problem, When } from "../parts/basics";
import type { Setup } from "../parts/code-mirror";
import { Files } from "../parts/files";
import { Icon } from "../parts/icon";
import { SHELL, useTerminal } from "../parts/terminal";
import { useQuery } from "../route";
import { beforeSignOut } from "../sign-out";
import type { Environment, Language } from "../types";
import { commandOf, type Program, withCommand, withFile } from "./playground-program";
import { SAMPLES } from "./samples";

/** The lease of a tab that vanished without a word ends after this many seconds. */
const INACTIVITY = 1800;
const DRAFT_KEY = "tidepool.playground.v2";

type Drafts = { language: string; programs: Partial<Record<string, Program>> };
type Choice = { id: string; label: string; program: Program; variables?: Record<string, string> };

/** For an environment that serves no language, and for commands of one's own. */
const OTHER: Choice = {
  id: "",
  label: "Any command",
  program: { file: "main.sh", command: "sh main.sh", text: SAMPLES.bash ?? "" },
};

function choiceOf({ id, name, version, sourceName, compile, command, variables }: Language): Choice {
  const program = {
    file: sourceName,
    command: compile ? `${compile} && ${command}` : command,
    text: SAMPLES[id] ?? "",
  };
  return { id, label: `${name} ${version}`, program, variables };
}

function storedDrafts(): Drafts {
  return JSON.parse(sessionStorage.getItem(DRAFT_KEY) ?? "null") ?? { language: "python", programs: {} };
}

async function loadOffer() {
  const [environments, { languages }] = await Promise.all([
    listEnvironments(),
    get<{ languages: Language[] }>("languages"),
  ]);
  return { environments, languages };
}

/** `text` is only what it starts with. */
function Editor(setup: Setup) {
  const host = useRef<HTMLDivElement>(null);
  const { data: library, error } = useLoad("editor", () => import("../parts/code-mirror"));
  // biome-ignore lint/correctness/useExhaustiveDependencies: the editor owns its text once it is mounted
  useEffect(() => (host.current ? library?.mount(host.current, setup) : undefined), [library, setup.mode]);
  return error === undefined ? <div ref={host} class="editor" /> : <Problem error={error} />;
}

/** One lease on `environment`, taken when it is first needed and given back on leaving. */
function useLease(environment: number) {
  const [runner, setRunner] = useState<string>();
  const lease = useRef<{ id?: string; over?: boolean }>({});
  const release = (id?: string) =>
    id && request("DELETE", `runners/${id}`, undefined, { keepalive: true }).catch(() => "its timeout ends it");
  // biome-ignore lint/correctness/useExhaustiveDependencies: a lease belongs to one environment
  useEffect(() => {
    const current: typeof lease.current = {};
    lease.current = current;
    const giveBack = () => {
      const { id } = current;
      current.id = undefined;
      setRunner(undefined);
      return release(id);
    };
    addEventListener("pagehide", giveBack);
    const withdraw = beforeSignOut(giveBack);
    return () => {
      withdraw();
      removeEventListener("pagehide", giveBack);
      current.over = true;
      giveBack();
    };
  }, [environment]);

  const withRunner = async (work: (id: string) => Promise<void>) => {
    const current = lease.current;
    try {
      if (current.id) return await work(current.id);
    } catch (error) {
      if (!hasStatus(error, 410)) throw error;
    }
    const claim = { executionEnvironmentId: environment, inactivityTimeout: INACTIVITY };
    const { runnerId } = await post<{ runnerId: string }>("runners", claim);
    if (current.over) return void release(runnerId);
    current.id = runnerId;
    setRunner(runnerId);
    await work(runnerId);
  };
  return { runner, withRunner };
}

type WorkbenchProps = { environments: Environment[]; languages: Language[] };

function Workbench({ environments, languages }: WorkbenchProps) {
  const [query, setQuery] = useQuery();
  const environment =
    (environments.find(({ id }) => String(id) === query.get("environment")) ?? environments[0])?.id ?? 0;
  const [drafts, setDrafts] = useState(storedDrafts);
  useEffect(() => sessionStorage.setItem(DRAFT_KEY, JSON.stringify(drafts)), [drafts]);
  const served = languages.filter(({ executionEnvironmentId }) => executionEnvironmentId === environment);
  const choices = [...served.map(choiceOf), OTHER];
  const choice = choices.find(({ id }) => id === drafts.language) ?? choices[0] ?? OTHER;
  const program = drafts.programs[choice.id] ?? choice.program;
  const edit = (change: (program: Program) => Program) =>
    setDrafts(({ language, programs }) => ({
      language,
      programs: { ...programs, [choice.id]: change(programs[choice.id] ?? choice.program) },
    }));

  const terminal = useTerminal();
  const { runner, withRunner } = useLease(environment);
  const { busy, error, run } = useAction();
  /** By language, the file that the editor's text was last written to. */
  const uploaded = useRef(new Map<string, string>());
  const upload = async (id: string) => {
    const { file, text } = program;
    if (/^\s*$|[/*]$/.test(file)) throw new Error("File needs the name of one file.");
    // A renamed file leaves no old copy for a command to find.
    const former = uploaded.current.get(choice.id) ?? file;
    const update = { delete: former === file ? [] : [former], copy: [{ path: file, text }], owner: "user" };
    await request("PATCH", `runners/${id}/files`, update);
    uploaded.current.set(choice.id, file);
  };
  const start = (command: string) =>
    run(async () => {
      terminal.stop();
      terminal.reveal();
      await withRunner(async (id) => {
        await upload(id);
        await terminal.start(`runners/${id}/execute`, { command, environment: choice.variables, mergeOutput: true });
      });
    });
  const submit = (event: Event) => {
    event.preventDefault();
    start(commandOf(program));
  };
  const shortcut = (event: KeyboardEvent) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event);
  const text = (name: string, label: string, value: string, change: (program: Program, value: string) => Program) => (
    <label class={`field ${name}`}>
      {label}
      <input
        required
        spellcheck={false}
        autocapitalize="off"
        value={value}
        onInput={({ currentTarget: { value } }) => edit((old) => change(old, value))}
      />
    </label>
  );
  const tools = (
    <>
      <button type="button" onClick={() => start(SHELL)}>
        Shell
      </button>
      <button type="button" aria-disabled={!terminal.running} onClick={terminal.stop}>
        <Icon name="stop" /> Stop
      </button>
    </>
  );

  return (
    <>
      <form class="toolbar" onSubmit={submit}>
        <label class="field environment">
          Environment
          <select
            value={environment}
            onChange={({ currentTarget }) => setQuery({ environment: currentTarget.value }, "replace")}
          >
            {environments.map((each) => (
              <option key={each.id} value={each.id}>
                {nameOf(each)}
              </option>
            ))}
          </select>
        </label>
        <label class="field">
          Language
          <select
            value={choice.id}
            onChange={({ currentTarget }) => setDrafts({ ...drafts, language: currentTarget.value })}
          >
            {choices.map(({ id, label }) => (
              <option key={id} value={id}>
                {label}
              </option>
            ))}
          </select>
        </label>
        {text("file", "File", program.file, withFile)}
        {text("command", "Command", commandOf(program), withCommand)}
        <button type="submit" class="primary" aria-busy={busy}>
          <Icon name="play" /> Run
        </button>
      </form>
      {/* biome-ignore lint/a11y/noStaticElementInteractions: the keys come from the editor inside */}
      <div class="halves workbench" onKeyDown={shortcut}>
        <Card title="Editor" tools={<small>Ctrl+Enter runs · Esc, then Tab leaves</small>}>
          <Editor mode={choice.id} text={program.text} changed={(text) => edit((old) => ({ ...old, text }))} />
        </Card>
        <Card title="Terminal" tools={tools}>
          <Problem error={error} />
          {terminal.view}
        </Card>
      </div>
      {runner && !busy && <Files key={runner} runner={runner} inspect={false} version={terminal.endings} />}
    </>
  );
}

export function Playground() {
  const loaded = useLoad("playground", loadOffer, ["environment"]);
  return (
    <>
      <Header
        title="Playground"
        about="Run code in a real runner, just as a learner would. Its files go when you leave, or pick another environment."
      />
      <When loaded={loaded}>
        {({ environments, languages }) =>
          environments.length === 0 ? (
            <Empty icon="playground" title="There is nowhere to run code yet">
              <a class="button primary" href="#/environments/new">
                Create an environment
              </a>
            </Empty>
          ) : (
            <Workbench environments={environments} languages={languages} />
          )
        }
      </When>
    </>
  );
}
