import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { duration } from "../../format";
import { messageOf } from "../api";
import { moveBetweenRows } from "../focus";
import type { Loaded } from "../hooks";
import { Icon, type IconName } from "./icon";

type Children = { children?: ComponentChildren };
export type Tone = "good" | "info" | "warn" | "bad" | "plain";

export function Brand() {
  return (
    <a class="brand" href="#/">
      <img src="assets/icon.svg" alt="" width={28} height={28} />
      Tidepool
    </a>
  );
}

type HeaderProps = Children & { title: string; about?: ComponentChildren; parent?: string };

export function Header({ title, about, parent, children }: HeaderProps) {
  useEffect(() => {
    document.title = `${title} · Tidepool`;
  }, [title]);
  return (
    <div class="header">
      <div>
        {parent && <a href={`#/${parent.toLowerCase()}`}>← {parent}</a>}
        <h1>{title}</h1>
        {about && <p class="muted">{about}</p>}
      </div>
      <div class="row">{children}</div>
    </div>
  );
}

export function Card({ title, tools, children }: Children & { title: string; tools?: ComponentChildren }) {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        <div class="row">{tools}</div>
      </div>
      {children}
    </section>
  );
}

export function Notice({ tone, children }: Children & { tone: Tone }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name="warning" />
      <p>{children}</p>
    </div>
  );
}

export function Problem({ error }: { error: unknown }) {
  return error === undefined ? null : <Notice tone="bad">{messageOf(error)}</Notice>;
}

export function Empty({ icon, title, children }: Children & { icon: IconName; title: string }) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h3>{title}</h3>
      {children}
    </div>
  );
}

/** Shows what has loaded. If a later load fails, the old data stays, with a warning. */
export function When<T>({ loaded, children }: { loaded: Loaded<T>; children(data: T): ComponentChildren }) {
  const { data, error, reload } = loaded;
  if (data === undefined && error === undefined) return <div class="loading" role="status" aria-label="Loading" />;
  if (data === undefined) {
    return (
      <Empty icon="warning" title="This could not be loaded">
        <p role="alert">{messageOf(error)}</p>
        <button type="button" onClick={reload}>
          Try again
        </button>
      </Empty>
    );
  }
  return (
    <>
      {error !== undefined && <Notice tone="warn">This may be out of date. {messageOf(error)}</Notice>}
      {children(data)}
    </>
  );
}

const TONES: Record<string, Tone> = {
  idle: "good",
  ok: "good",
  succeeded: "good",
  leased: "info",
  running: "info",
  booting: "warn",
  held: "warn",
  draining: "warn",
  time_limit: "warn",
  memory_limit: "warn",
  output_limit: "warn",
  wrong_answer: "bad",
  runtime_error: "bad",
  compile_error: "bad",
  failed: "bad",
  passed: "good",
  missing: "bad",
  agrees: "good",
  differs: "bad",
  ready: "good",
  preparing: "warn",
  lost: "bad",
  incompatible: "bad",
};

/** A state, status or verdict of the API's. */
export function Badge({ value }: { value: string }) {
  return <span class={`badge ${TONES[value] ?? "plain"}`}>{value.replaceAll("_", " ")}</span>;
}

export function Tile({ label, value, note, tone }: { label: string; value: number; note: string; tone?: Tone }) {
  return (
    <div class="card tile">
      <span>{label}</span>
      <strong class={value > 0 ? tone : undefined}>{value.toLocaleString()}</strong>
      <small>{note}</small>
    </div>
  );
}

export function Ago({ time }: { time: string }) {
  const ms = Date.now() - Date.parse(time);
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {ms < 10_000 ? "just now" : `${duration(ms)} ago`}
    </time>
  );
}

/** Facts without a value are left out. */
export function Facts({ facts }: { facts: [string, ComponentChildren][] }) {
  return (
    <dl class="card facts">
      {facts
        .filter(([, value]) => value !== undefined && value !== null && value !== "")
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** At phone width each row becomes a block, whose cells are labelled by their `data-label`. */
export function Table({ columns, children }: Children & { columns: string[] }) {
  return (
    <table>
      <thead>
        <tr>
          {columns.map((column) => (
            <th key={column} scope="col">
              {column || <span class="unseen">Actions</span>}
            </th>
          ))}
        </tr>
      </thead>
      <tbody onKeyDown={moveBetweenRows}>{children}</tbody>
    </table>
  );
}

/** More would make the page slow, and nobody reads it there. */
export const SHOWN_CHARACTERS = 100_000;

export function Text({ label, text }: { label: string; text?: string }) {
  if (!text) return null;
  return (
    <figure class="text">
      <figcaption>
        {label}
        {text.length > SHOWN_CHARACTERS && " (the start of it)"}
      </figcaption>
      <pre>{text.slice(0, SHOWN_CHARACTERS)}</pre>
    </figure>
  );
}
