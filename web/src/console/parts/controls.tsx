// Buttons and filters. None is ever `disabled`, which would take the focus away: clicks.ts ignores their clicks.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Action } from "../hooks";

const TYPING_PAUSE_MS = 250;

interface ActionButtonProps {
  /** Runs the work and keeps its error. Buttons that share one take turns. */
  action: Action;
  work(): Promise<unknown>;
  unavailable?: boolean;
  class?: string;
  title?: string;
  children: ComponentChildren;
}

export function ActionButton({ action, work, unavailable, children, ...looks }: ActionButtonProps) {
  const [working, setWorking] = useState(false);
  const click = () =>
    action.run(() => {
      setWorking(true);
      return work().finally(() => setWorking(false));
    });
  return (
    <button type="button" {...looks} aria-busy={working} aria-disabled={unavailable || action.busy} onClick={click}>
      {children}
    </button>
  );
}

type SearchBoxProps = { label: string; placeholder: string; value: string; changed(text: string): void };

/** Reports its text once the typing pauses, or at once on Enter and on leaving. */
export function SearchBox({ label, placeholder, value, changed }: SearchBoxProps) {
  const [text, setText] = useState(value);
  const timer = useRef<ReturnType<typeof setTimeout>>(undefined);
  const reported = useRef(value);
  useLayoutEffect(() => {
    // Only a value from elsewhere, such as Back, replaces what is being typed.
    if (value !== reported.current) setText(value);
    reported.current = value;
  }, [value]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  const report = (text: string) => {
    clearTimeout(timer.current);
    if (text === reported.current) return;
    reported.current = text;
    changed(text);
  };
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={placeholder}
      value={text}
      onChange={({ currentTarget }) => report(currentTarget.value)}
      onInput={({ currentTarget: { value: typed } }) => {
        setText(typed);
        clearTimeout(timer.current);
        timer.current = setTimeout(() => report(typed), TYPING_PAUSE_MS);
      }}
    />
  );
}

interface SelectProps {
  label: string;
  value: string;
  options: (readonly [value: string, label: string])[];
  changed(value: string): void;
}

/** A value that the options lack, as from an old link, is shown too: it still filters. */
export function Select({ label, value, options, changed }: SelectProps) {
  const shown = options.some(([each]) => each === value) ? options : [...options, [value, value] as const];
  return (
    <select aria-label={label} value={value} onChange={({ currentTarget }) => changed(currentTarget.value)}>
      {shown.map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </select>
  );
}

interface PagerProps {
  label: string;
  /** Left out where there is no such page. */
  previous?: (() => void) | false;
  next?: (() => void) | false;
  names?: [previous: string, next: string];
}

/** Stands above its list, so that Tab goes from it into the page that it has just turned to. */
export function Pager({ label, previous, next, names = ["Previous", "Next"] }: PagerProps) {
  const button = (name: string, turn?: (() => void) | false) => (
    <button type="button" data-repeats aria-disabled={!turn} onClick={turn || undefined}>
      {name}
    </button>
  );
  return (
    <div class="row pager">
      <span class="muted grow" role="status">
        {label}
      </span>
      {button(names[0], previous)}
      {button(names[1], next)}
    </div>
  );
}
