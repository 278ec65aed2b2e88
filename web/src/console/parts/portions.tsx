import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

type PortionsProps<T> = { items: T[]; size: number; children(shown: T[]): ComponentChildren };

/** Shows the start of a long list, and more of it on request. */
export function Portions<T>({ items, size, children }: PortionsProps<T>) {
  const [shown, setShown] = useState(size);
  return (
    <>
      {children(items.slice(0, shown))}
      {items.length > shown && (
        <div class="row more">
          <button type="button" data-repeats onClick={() => setShown(shown + size)}>
            Show more ({(items.length - shown).toLocaleString()} left)
          </button>
        </div>
      )}
    </>
  );
}
