import { type ComponentChildren, createPortal } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../hooks";
import { Problem } from "./basics";
import { ActionButton } from "./controls";

type DialogProps = {
  title: string;
  closed(): void;
  children: ComponentChildren;
  leave?: string;
  buttons?: ComponentChildren;
};

/** Open for as long as it is rendered. The browser holds the focus in it, closes it on Escape, and gives the focus back. */
export function Dialog({ title, closed, children, leave = "Close", buttons }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return createPortal(
    <dialog ref={dialog} aria-label={title} onClose={({ currentTarget }) => currentTarget.isConnected && closed()}>
      <div class="stack">
        <h2>{title}</h2>
        {children}
        <div class="row end">
          <button type="button" onClick={closed}>
            {leave}
          </button>
          {buttons}
        </div>
      </div>
    </dialog>,
    document.body,
  );
}

interface ConfirmProps {
  question: string;
  /** Of the button that does it. */
  label: string;
  action(): Promise<unknown>;
  closed(): void;
  /** Buttons for gentler ways. */
  others?: ComponentChildren;
  children: ComponentChildren;
}

/** Asks before what cannot be undone. The focus starts on the way out, and an error is shown in place. */
export function Confirm({ question, label, action: act, closed, others, children }: ConfirmProps) {
  const action = useAction();
  const buttons = (
    <>
      {others}
      <ActionButton class="destroy" action={action} work={() => act().then(closed)}>
        {label}
      </ActionButton>
    </>
  );
  return (
    <Dialog title={question} closed={closed} leave={action.busy ? "Close" : "Go back"} buttons={buttons}>
      {children}
      <Problem error={action.error} />
    </Dialog>
  );
}

interface DangerProps {
  label: string;
  question: string;
  consequence: ComponentChildren;
  action(): Promise<unknown>;
  /** The dialog's button, where `label` would be unclear there. */
  confirm?: string;
  class?: string;
  title?: string;
}

/** A button that asks before it does what cannot be undone. */
export function Danger({ label, question, consequence, action, confirm = label, ...looks }: DangerProps) {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button type="button" class="danger" {...looks} onClick={() => setAsking(true)}>
        {label}
      </button>
      {asking && (
        <Confirm question={question} label={confirm} action={action} closed={() => setAsking(false)}>
          <p class="muted">{consequence}</p>
        </Confirm>
      )}
    </>
  );
}
