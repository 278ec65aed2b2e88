// A runner's state, and the buttons that change it. The list and the runner's page share them.

import { useState } from "preact/hooks";
import { hasStatus, messageOf, request } from "../api";
import type { Action } from "../hooks";
import { Badge } from "../parts/basics";
import { ActionButton } from "../parts/controls";
import { Confirm, Dialog } from "../parts/dialog";
import type { IdleBehavior, Runner } from "../types";

export const shortId = (id: string) => id.replace(/(-[0-9a-f]{8})-.*/, "$1");

export const setBehavior = (id: string, idleBehavior: IdleBehavior, query = "") =>
  request("PUT", `runners/${id}/idle-behavior${query}`, { idleBehavior });

export function State({ runner: { state, idleBehavior } }: { runner: Runner }) {
  return (
    <>
      <Badge value={state} />{" "}
      {idleBehavior !== "run" && <Badge value={idleBehavior === "hold" ? "held" : "draining"} />}
    </>
  );
}

/** What is lost with this runner. */
export function lossOf({ state, owner, workspace }: Runner): string {
  if (state === "released") return "Its files are lost.";
  if (state !== "leased") return "It has no lease, and the pool makes another.";
  const files = workspace ? `the workspace ${workspace} is saved, and its other files are lost` : "its files are lost";
  return `${owner ? `The lease of ${owner}` : "Its lease"} ends, and ${files}.`;
}

/** `refusal` is the server's reason why a resume would not keep the runner. */
type Question = { about: "drain" } | { about: "resume"; refusal: string };
type ControlsProps = { runner: Runner; action: Action; changed(): void };

function Ask({ question, runner, action, changed, closed }: ControlsProps & { question: Question; closed(): void }) {
  const name = `runner ${shortId(runner.id)}`;
  const set = (behavior: IdleBehavior) => () => setBehavior(runner.id, behavior).then(changed);
  if (question.about === "drain") {
    const when = runner.state === "leased" ? "once nothing runs in it" : "at once";
    return (
      <Confirm question={`Drain ${name}?`} label="Drain" action={set("drain")} closed={closed}>
        <p class="muted">{`It is destroyed ${when}. ${lossOf(runner)}`}</p>
      </Confirm>
    );
  }
  const refusal = <p class="muted sentence">{question.refusal}.</p>;
  if (runner.idleBehavior === "hold") {
    return (
      <Confirm question={`Resuming destroys ${name}`} label="Resume and destroy" action={set("run")} closed={closed}>
        {refusal}
      </Confirm>
    );
  }
  const hold = (
    <ActionButton class="primary" action={action} work={() => set("hold")().finally(closed)}>
      Hold it
    </ActionButton>
  );
  return (
    <Dialog title={`Resuming would not keep ${name}`} closed={closed} leave="Go back" buttons={hold}>
      {refusal}
    </Dialog>
  );
}

/** Two buttons that keep their places, and so the focus, as each turns into Resume and back. */
export function Controls(props: ControlsProps) {
  const { runner, action } = props;
  const [question, setQuestion] = useState<Question>();
  // The server decides whether a resume is harmless: the lease may have ended since this page last looked.
  const resume = () =>
    setBehavior(runner.id, "run", "?keepRunner=true").catch((error) => {
      if (!hasStatus(error, 412)) throw error;
      setQuestion({ about: "resume", refusal: messageOf(error).replace("keepRunner: ", "") });
    });
  const button = (behavior: IdleBehavior, label: string, about: string, work: () => Promise<unknown>) => {
    const isSet = runner.idleBehavior === behavior;
    return (
      <ActionButton
        class="steady"
        title={isSet ? "Let the pool manage it again" : about}
        unavailable={runner.state === "stopping"}
        action={action}
        work={isSet ? resume : work}
      >
        {isSet ? "Resume" : label}
      </ActionButton>
    );
  };
  return (
    <>
      {button("hold", "Hold", "Keep it for inspection, even after its lease", () => setBehavior(runner.id, "hold"))}
      {button("drain", "Drain", "Destroy it once it is quiet", async () => setQuestion({ about: "drain" }))}
      {question && <Ask {...props} question={question} closed={() => setQuestion(undefined)} />}
    </>
  );
}
