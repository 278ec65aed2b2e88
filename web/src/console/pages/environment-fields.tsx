import type { ComponentChildren } from "preact";
import { type Draft, NUMBERS, type TextField } from "./environment-draft";
import { type Field, LABELS, type Remark } from "./environment-terms";
import { timeZone } from "./environment-times";
import { WarmUps } from "./environment-windows";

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

type FieldsProps = { draft: Draft; set(change: Partial<Draft>): void; fault?: Remark; isNew: boolean };

/** The form's fields, with `fault` beside the one that it is about. */
export function Fields({ draft, set, fault, isNew }: FieldsProps) {
  const note = (name: Field, hint: string) => (
    <small id={`${name}-note`} class={fault?.field === name ? "error" : undefined}>
      {fault?.field === name ? fault.beside : hint}
    </small>
  );
  const field = (name: TextField, hint: string, placeholder?: string) => {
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
        <label for={name}>{LABELS[name]}</label>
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
    <>
      <Group title="Image" about="The server tries it before anything is replaced.">
        {field("name", "Shown in the console only.", "Optional")}
        {field("id", "The number that your platform asks for.")}
        {field(
          "image",
          "A registry name, oci-archive:PATH, docker-archive:PATH, dir:PATH, or host.",
          "python:3.13-slim",
        )}
      </Group>
      <Group title="Pool" about="Warm runners make a claim instant.">
        {field("prewarmingPoolSize", "Kept ready at all times.", "0")}
        {field("maxPoolSize", "The pool follows demand up to this size.", "Does not grow")}
        {field("maxRunners", "Leased ones included.", "No limit")}
        {field("claimTimeout", "How long a claim waits on an empty pool.", "Server's default")}
        <div class="field wide warm-ups">
          <span>{LABELS.warmUp}</span>
          <WarmUps windows={draft.warmUp} set={(warmUp) => set({ warmUp })} />
          {note("warmUp", `A larger pool for a set time, such as an exam. Times are in ${timeZone()}, your time zone.`)}
        </div>
      </Group>
      <Group title="Limits" about="For each runner.">
        {field("memoryLimit", "A hard cap.", "256")}
        {field("cpuLimit", "A share under load, not a cap.", "20")}
        {field("pidsLimit", "Threads count too.", "Server's default")}
        {field("diskLimit", "Data that programs may write.", "Server's default")}
        {field("maxLeaseTime", "It ends then, however active it is.", "No limit")}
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
            {LABELS.networkAccess}
          </label>
          {note("networkAccess", "Without it, runners have only their own loopback.")}
        </div>
        {field("exposedPorts", "They count only with network access.", "None")}
        {field("placement", "For Nomad, Kubernetes and Slurm. The API page lists the fields.", '{"gpus": 1}')}
      </Group>
    </>
  );
}
