import { Icon } from "../parts/icon";
import type { Window } from "./environment-draft";
import { WINDOW_LABELS } from "./environment-terms";
import { instantsAt, type Moment, momentOf, offsetName } from "./environment-times";

const HOUR_MS = 3_600_000;

function MomentField({ label, moment, set }: { label: string; moment: Moment; set(moment: Moment): void }) {
  const instants = instantsAt(moment.clock);
  const isSecond = moment.instant !== undefined && Date.parse(moment.instant) >= Date.parse(instants[1] ?? "");
  return (
    <div class="field">
      <label class="field">
        {label}
        <input
          type="datetime-local"
          value={moment.clock}
          onInput={({ currentTarget }) => set({ clock: currentTarget.value })}
        />
      </label>
      {instants.length === 2 && (
        <select
          aria-label={`${label}: this hour comes twice`}
          value={instants[isSecond ? 1 : 0]}
          onChange={({ currentTarget }) => set({ ...moment, instant: currentTarget.value })}
        >
          {instants.map((instant, index) => (
            <option key={instant} value={instant}>
              {`${index === 0 ? "Before" : "After"} the clocks go back (${offsetName(instant)})`}
            </option>
          ))}
        </select>
      )}
    </div>
  );
}

/** The form's list of warm-up windows. */
export function WarmUps({ windows, set }: { windows: Window[]; set(windows: Window[]): void }) {
  const row = (window: Window, index: number) => {
    const change = (parts: Partial<Window>) => set(windows.with(index, { ...window, ...parts }));
    return (
      <div key={index} class="window">
        <MomentField label={WINDOW_LABELS.from} moment={window.from} set={(from) => change({ from })} />
        <MomentField label={WINDOW_LABELS.until} moment={window.until} set={(until) => change({ until })} />
        <label class="field">
          {WINDOW_LABELS.poolSize}
          <input
            inputMode="numeric"
            value={window.poolSize}
            onInput={({ currentTarget }) => change({ poolSize: currentTarget.value })}
          />
        </label>
        <button type="button" aria-label="Remove this window" onClick={() => set(windows.toSpliced(index, 1))}>
          <Icon name="close" />
        </button>
      </div>
    );
  };
  const inHours = (hours: number) =>
    momentOf(new Date((Math.ceil(Date.now() / HOUR_MS) + hours) * HOUR_MS).toISOString());
  const add = () => set([...windows, { from: inHours(0), until: inHours(2), poolSize: "50" }]);
  return (
    <>
      {windows.map(row)}
      <button type="button" id="warmUp" aria-describedby="warmUp-note" onClick={add}>
        <Icon name="plus" /> Add a warm-up window
      </button>
    </>
  );
}
