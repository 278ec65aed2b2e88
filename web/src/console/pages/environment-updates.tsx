// Updates of environments. The server knows them, so they show whoever saved, and wherever they went then.

import { useState } from "preact/hooks";
import { get } from "../api";
import { useLoad } from "../hooks";
import { Ago, Badge, Card } from "../parts/basics";
import { Icon } from "../parts/icon";
import type { EnvironmentUpdate } from "../types";
import { readRemark } from "./environment-terms";

const DISMISSED_KEY = "tidepool.dismissedUpdates";
/** A success is news for this long. A failure stays until it is dismissed. */
const NEWS_MS = 10 * 60_000;
const SHOWN_SUCCESSES = 3;

export function useUpdates(): EnvironmentUpdate[] {
  const load = () => get<{ updates: EnvironmentUpdate[] }>("environment-updates");
  return useLoad("updates", load, ["environment"]).data?.updates ?? [];
}

export function progressOf({ state, step, percent }: EnvironmentUpdate): string {
  if (state === "waiting") return "Waiting for other updates…";
  return `${step ?? "Checking the image"}${percent === null ? "…" : `: ${percent}%`}`;
}

const keyOf = (update: EnvironmentUpdate) => `${update.executionEnvironmentId} ${update.startedAt}`;

function UpdateRow({ update, dismiss }: { update: EnvironmentUpdate; dismiss(): void }) {
  const { executionEnvironmentId: id, name, image, state, cause, finishedAt } = update;
  const news = finishedAt ? cause && `Not saved. ${readRemark(cause).alone}` : progressOf(update);
  return (
    <li class="update">
      <div class="grow">
        <strong>{name ?? `Environment ${id}`}</strong> <Badge value={state} />{" "}
        {image && <code class="muted">{image}</code>}
        <p class="muted sentence" role="status">
          {news}
        </p>
      </div>
      {finishedAt && (
        <>
          <small>
            <Ago time={finishedAt} />
          </small>
          <button type="button" class="quiet" aria-label="Dismiss" title="Dismiss" onClick={dismiss}>
            <Icon name="close" />
          </button>
        </>
      )}
    </li>
  );
}

export function Updates() {
  const updates = useUpdates();
  const [dismissed, setDismissed] = useState<string[]>(() => JSON.parse(sessionStorage.getItem(DISMISSED_KEY) ?? "[]"));
  const dismiss = (update: EnvironmentUpdate) => {
    const keys = [...updates.map(keyOf).filter((key) => dismissed.includes(key)), keyOf(update)];
    sessionStorage.setItem(DISMISSED_KEY, JSON.stringify(keys));
    setDismissed(keys);
  };
  const news = updates
    .filter(({ state, finishedAt }) => state === "succeeded" && Date.now() - Date.parse(finishedAt ?? "") < NEWS_MS)
    .sort((a, b) => Date.parse(a.finishedAt ?? "") - Date.parse(b.finishedAt ?? ""))
    .slice(-SHOWN_SUCCESSES);
  const shown = updates.filter(
    (update) => (update.state !== "succeeded" || news.includes(update)) && !dismissed.includes(keyOf(update)),
  );
  return (
    shown.length > 0 && (
      <Card title="Updates">
        <ul>
          {shown.toReversed().map((update) => (
            <UpdateRow key={keyOf(update)} update={update} dismiss={() => dismiss(update)} />
          ))}
        </ul>
      </Card>
    )
  );
}
