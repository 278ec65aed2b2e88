import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { get, listEnvironments, messageOf, nameOf, request } from "../api";
import { subscribe } from "../events";
import { useAction, useLoad } from "../hooks";
import { Header, Problem, When } from "../parts/basics";
import { Danger } from "../parts/dialog";
import { Icon } from "../parts/icon";
import { useGo } from "../route";
import type { Environment } from "../types";
import {
  type Draft,
  localTime,
  locate,
  NUMBERS,
  type TextField,
  toDraft,
  toRequest,
  type Window,
} from "./environment-draft";

const HOUR_MS = 3_600_000;

async function blank(): Promise<Environment> {
  const id = Math.max(-1, ...(await listEnvironments()).map(({ id }) => id)) + 1;
  return {
    id,
    image: "",
    prewarmingPoolSize: 2,
    cpuLimit: 20,
    memoryLimit: 256,
    networkAccess: false,
    exposedPorts: [],
  };
}

function Group({ title, about, children }: { title: string; about: string; children: ComponentChildren }) {
  return (
    <section class="group" aria-label={title}>
      <div>
        <h2>{title}</h2>
        <p class="muted">{about}</p>
      </div>
      <div class="fields">{children}</div>
    </section>
  );
}

function WarmUps({ windows, set }: { windows: Window[]; set(windows: Window[]): void }) {
  const input = (index: number, window: Window, part: keyof Window, label: string) => (
    <label class="field">
      {label}
      <input
        {...(part === "poolSize" ? { inputMode: "numeric" } : { type: "datetime-local" })}
        value={window[part]}
        onInput={({ currentTarget }) => set(windows.with(index, { ...window, [part]: currentTarget.value }))}
      />
    </label>
  );
  const nextHour = Math.ceil(Date.now() / HOUR_MS) * HOUR_MS;
  const added = { from: localTime(nextHour), until: localTime(nextHour + 2 * HOUR_MS), poolSize: "50" };
  return (
    <>
      {windows.map((window, index) => (
        <div key={index} class="window">
          {input(index, window, "from", "From")}
          {input(index, window, "until", "Until")}
          {input(index, window, "poolSize", "Runners")}
          <button type="button" aria-label="Remove this window" onClick={() => set(windows.toSpliced(index, 1))}>
            <Icon name="close" />
          </button>
        </div>
      ))}
      <button type="button" id="warmUp" aria-describedby="warmUp-note" onClick={() => set([...windows, added])}>
        <Icon name="plus" /> Add a warm-up window
      </button>
    </>
  );
}

/** What the server is doing for an update, which may have to pull an image. */
function Progress({ id }: { id: number }) {
  const [text, setText] = useState("Trying the image…");
  useEffect(
    () =>
      subscribe(({ change, executionEnvironmentId, step, done = 0, total }) => {
        if (change !== "progress" || executionEnvironmentId !== id) return;
        setText(total ? `${step}: ${Math.round((100 * done) / total)}%` : `${step}…`);
      }),
    [id],
  );
  return (
    <span class="muted" role="status">
      {text}
    </span>
  );
}

function Form({ environment, isNew }: { environment: Environment; isNew: boolean }) {
  const [draft, setDraft] = useState(() => toDraft(environment));
  const [keepLeases, setKeepLeases] = useState(false);
  const set = (change: Partial<Draft>) => setDraft((old) => ({ ...old, ...change }));
  const { busy, error, run } = useAction();
  const fault = error === undefined ? undefined : locate(messageOf(error));
  // biome-ignore lint/correctness/useExhaustiveDependencies: each refusal moves the focus once
  useEffect(() => document.getElementById(fault?.field ?? "")?.focus(), [error]);

  const go = useGo();
  const save = async () => {
    const body = toRequest(draft);
    // The same request would replace it without a word.
    if (isNew && (await listEnvironments()).some(({ id }) => id === body.id)) throw new Error("id: is taken");
    await request("PUT", `execution-environments/${body.id}?keepLeases=${keepLeases}`, body);
    go("environments");
  };
  const note = (name: string, hint: string) => (
    <small id={`${name}-note`} class={fault?.field === name ? "error" : undefined}>
      {fault?.field === name ? fault.problem : hint}
    </small>
  );
  const field = (name: TextField, label: string, hint: string, placeholder?: string) => {
    const props = {
      id: name,
      value: draft[name],
      placeholder,
      spellcheck: false,
      autocomplete: "off",
      readOnly: name === "id" && !isNew,
      "aria-invalid": fault?.field === name,
      "aria-describedby": `${name}-note`,
      onInput: (event: Event) => set({ [name]: (event.currentTarget as HTMLInputElement).value }),
    };
    const numeric = ["id", ...NUMBERS].includes(name);
    return (
      <div class={name === "image" || name === "placement" ? "field wide" : "field"}>
        <label for={name}>{label}</label>
        {name === "placement" ? (
          <textarea rows={3} {...props} />
        ) : (
          <input inputMode={numeric ? "numeric" : "text"} {...props} />
        )}
        {note(name, hint)}
      </div>
    );
  };

  return (
    <form
      class="card"
      noValidate
      onSubmit={(event) => {
        event.preventDefault();
        run(save);
      }}
    >
      <Group title="Image" about="The server tries it before anything is replaced.">
        {field("name", "Name", "Shown in the console only.", "Optional")}
        {field("id", "Id", "The number that your platform asks for.")}
        {field(
          "image",
          "Image",
          "A registry name, oci-archive:PATH, docker-archive:PATH, dir:PATH, or host.",
          "python:3.13-slim",
        )}
      </Group>
      <Group title="Pool" about="Warm runners make a claim instant.">
        {field("prewarmingPoolSize", "Warm runners", "Kept ready at all times.", "0")}
        {field("maxPoolSize", "Grow up to", "The pool follows demand up to this size.", "Does not grow")}
        {field("maxRunners", "Most runners", "Leased ones included.", "No limit")}
        {field("claimTimeout", "Claim timeout (s)", "How long a claim waits on an empty pool.", "Server's default")}
        <div class="field wide warm-ups">
          <span>Warm-up windows</span>
          <WarmUps windows={draft.warmUp} set={(warmUp) => set({ warmUp })} />
          {note("warmUp", "A larger pool for a set time, such as an exam. Times are in your time zone.")}
        </div>
      </Group>
      <Group title="Limits" about="For each runner.">
        {field("memoryLimit", "Memory (MB)", "A hard cap.", "256")}
        {field("cpuLimit", "CPU share (MHz)", "A share under load, not a cap.", "20")}
        {field("pidsLimit", "Processes", "Threads count too.", "Server's default")}
        {field("diskLimit", "Disk (MB)", "Data that programs may write.", "Server's default")}
        {field("maxLeaseTime", "Longest lease (s)", "It ends then, however active it is.", "No limit")}
      </Group>
      <Group title="Network and placement" about="What runners reach, and where they run.">
        <div class="field">
          <label class="check">
            <input
              type="checkbox"
              id="networkAccess"
              checked={draft.networkAccess}
              aria-describedby="networkAccess-note"
              onChange={({ currentTarget }) => set({ networkAccess: currentTarget.checked })}
            />
            Network access
          </label>
          {note("networkAccess", "Without it, runners have only their own loopback.")}
        </div>
        {field("exposedPorts", "Exposed ports", "They count only with network access.", "None")}
        {field(
          "placement",
          "Placement (JSON)",
          "For Nomad, Kubernetes and Slurm. The API page lists the fields.",
          '{"gpus": 1}',
        )}
      </Group>
      <div class="submit stack">
        {!fault && <Problem error={error} />}
        <div class="row end">
          {!isNew && (
            <label class="check apart">
              <input type="checkbox" checked={keepLeases} onChange={() => setKeepLeases(!keepLeases)} />
              Let current leases run to their end
            </label>
          )}
          {busy && <Progress id={Number(draft.id)} />}
          <a class="button" href="#/environments">
            Cancel
          </a>
          <button type="submit" class="primary" aria-busy={busy}>
            {isNew ? "Create" : "Save"}
          </button>
        </div>
      </div>
    </form>
  );
}

export function EnvironmentPage({ id }: { id: string }) {
  const isNew = id === "new";
  const loaded = useLoad(id, () => (isNew ? blank() : get<Environment>(`execution-environments/${id}`)));
  const go = useGo();
  const title = isNew ? "New environment" : loaded.data ? nameOf(loaded.data) : `Environment ${id}`;
  return (
    <>
      <Header title={title} parent="Environments">
        {!isNew && loaded.data && (
          <Danger
            label="Delete"
            question={`Delete ${title}?`}
            consequence="All of its runners are destroyed, leased and held ones too."
            action={() => request("DELETE", `execution-environments/${id}`).then(() => go("environments"))}
          />
        )}
      </Header>
      <When loaded={loaded}>{(environment) => <Form environment={environment} isNew={isNew} />}</When>
    </>
  );
}
