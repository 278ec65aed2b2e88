// One gesture acts once. A page changes after the first click, so a second would hit whatever is there by then.

const CONTROL = "button, a[href]";
/** Not every browser counts the taps of a double tap, so these say what one is. */
const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PX = 30;

const controlOf = ({ target }: Event) => (target instanceof Element ? target.closest(CONTROL) : null);

function swallow(event: Event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/**
 * Drops the further clicks of a double click, the repeats of a held Enter, and clicks on a control that is busy or
 * unavailable. A control that is meant to be hit again and again has `data-repeats`.
 */
export function guardClicks() {
  let lastTap: PointerEvent | undefined;
  let isDoubleTap = false;
  const onPointerDown = (event: PointerEvent) => {
    isDoubleTap =
      lastTap !== undefined &&
      event.timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS &&
      Math.hypot(event.clientX - lastTap.clientX, event.clientY - lastTap.clientY) < DOUBLE_TAP_PX;
    lastTap = event.pointerType === "touch" ? event : undefined;
  };
  let firstClickActed = false;
  // A click that a key made has the detail 0.
  const isRepeat = ({ detail }: MouseEvent) => firstClickActed && (detail > 1 || (detail === 1 && isDoubleTap));
  const onClick = (event: MouseEvent) => {
    if (isRepeat(event)) return swallow(event);
    const control = controlOf(event);
    firstClickActed = control?.matches(":not([data-repeats])") ?? false;
    if (control?.matches("[aria-busy=true], [aria-disabled=true]")) swallow(event);
  };
  // The second press would also move the focus, or select a word.
  const onMouseDown = (event: MouseEvent) => isRepeat(event) && swallow(event);
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.repeat && event.key === "Enter" && controlOf(event)) swallow(event);
  };
  addEventListener("pointerdown", onPointerDown, true);
  addEventListener("mousedown", onMouseDown, true);
  addEventListener("click", onClick, true);
  addEventListener("keydown", onKeyDown, true);
}
