import { useEffect, useState } from "preact/hooks";
import { count } from "../../format";
import { get, hasStatus, listEnvironments, messageOf, nameOf, request } from "../api";
import { useAction, useLoad } from "../hooks";
import { Header, Notice, When } from "../parts/basics";
import { Danger, Dialog } from "../parts/dialog";
import { useGo } from "../route";
import type { Environment, PoolStatus } from "../types";
import { differences, merge, toDraft, toRequest, type UpdateRequest } from "./environment-draft";
import { Fields } from "./environment-fields";
import { type Base, type Cost, CostQuestion, costOf, loadBase, put } from "./environment-save";
import { LABELS, readRemark } from "./environment-terms";
import { progressOf, useUpdates } from "./environment-updates";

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

function Progress({ id }: { id: number }) {
  const update = useUpdates().findLast((each) => each.executionEnvironmentId === id && !each.finishedAt);
  return (
    <p class="muted sentence apart" role="status">
      {update ? progressOf(update) : "Saving…"} This goes on if you leave, and the list shows how it ends.
    </p>
  );
}

/** `present` is null if the environment has been deleted. */
type Conflict = { present: Base | null };
type ConflictProps = Conflict & { base: Base; resolve(): void; closed(): void };

function ConflictDialog({ present, base, resolve, closed }: ConflictProps) {
  const [before, now] = [toDraft(base.environment), toDraft((present ?? base).environment)];
  const changes = differences(before, now).map((field) => {
    const [from, to] = [before[field], now[field]].map((value) =>
      value === true ? "on" : value === false ? "off" : value || "empty",
    );
    return <li key={field}>{`${LABELS[field]}${field === "warmUp" ? "" : `: ${from} → ${to}`}`}</li>;
  });
  const button = (
    <button type="button" class="primary" onClick={resolve}>
      {present ? "Merge it into the form" : "Keep the form, as a new environment"}
    </button>
  );
  const title = `This environment was ${present ? "changed" : "deleted"} after you opened it`;
  return (
    <Dialog title={title} closed={closed} leave="Go back" buttons={button}>
      {present && <ul>{changes.length > 0 ? changes : <li>The change is in a field that this form lacks.</li>}</ul>}
      <p class="muted">
        Nothing was saved.{" "}
        {present && "A merge keeps your edits, and takes the rest from that change. Then save again."}
      </p>
    </Dialog>
  );
}

function Form({ opened }: { opened: Base }) {
  const [base, setBase] = useState(opened);
  const [draft, setDraft] = useState(() => toDraft(opened.environment));
  const [question, setQuestion] = useState<{ body: UpdateRequest; cost: Cost }>();
  const [conflict, setConflict] = useState<Conflict>();
  const { busy, error, run } = useAction();
  const go = useGo();
  const isNew = base.tag === undefined;
  const verb = isNew ? "Create" : "Save";
  const fault = error === undefined ? undefined : readRemark(messageOf(error));
  // biome-ignore lint/correctness/useExhaustiveDependencies: each refusal moves the focus once
  useEffect(() => document.getElementById(fault?.field ?? "")?.focus(), [error]);

  const findConflict = async (error: unknown) => {
    if (!hasStatus(error, 412)) throw error;
    if (isNew) throw new Error("id: is taken");
    const deleted = (error: unknown) => (hasStatus(error, 404) ? null : Promise.reject(error));
    setConflict({ present: await loadBase(base.environment.id).catch(deleted) });
  };
  const resolve = ({ present }: Conflict) => {
    if (present) setDraft(merge(toDraft(base.environment), draft, toDraft(present.environment)));
    setBase(present ?? { environment: base.environment });
    setConflict(undefined);
  };
  const save = (body: UpdateRequest, keepLeases: boolean) =>
    put(body, base, { keepLeases }).then(() => go("environments"));
  const askOrSave = async () => {
    const body = toRequest(draft);
    const cost = await costOf(body, base);
    if (cost) setQuestion({ body, cost });
    // A lease that nobody was asked about is kept: one may begin after the dry run, or the image's tag may have moved.
    else await save(body, true);
  };

  return (
    <form
      class="card"
      noValidate
      onSubmit={(event) => {
        event.preventDefault();
        run(() => askOrSave().catch(findConflict));
      }}
    >
      <Fields draft={draft} set={(change) => setDraft((old) => ({ ...old, ...change }))} fault={fault} isNew={isNew} />
      <div class="submit stack">
        {fault && !fault.field && <Notice tone="bad">{fault.alone}</Notice>}
        <div class="row end">
          {busy && <Progress id={Number(draft.id)} />}
          <a class="button" href="#/environments">
            {busy ? "Leave" : "Cancel"}
          </a>
          <button type="submit" class="primary" aria-busy={busy}>
            {verb}
          </button>
        </div>
      </div>
      {question && (
        <CostQuestion
          cost={question.cost}
          verb={verb}
          closed={() => setQuestion(undefined)}
          save={(keepLeases) => {
            setQuestion(undefined);
            run(() => save(question.body, keepLeases).catch(findConflict));
          }}
        />
      )}
      {conflict && (
        <ConflictDialog
          {...conflict}
          base={base}
          resolve={() => resolve(conflict)}
          closed={() => setConflict(undefined)}
        />
      )}
    </form>
  );
}

/** What deleting the environment destroys. */
function Losses({ id }: { id: string }) {
  const runners = useLoad(id, () => get<PoolStatus>(`execution-environments/${id}/status`), ["runner"]).data?.runners;
  const leases = runners && runners.leased > 0 && <strong>{`This ends ${count(runners.leased, "lease")}. `}</strong>;
  return <>{leases}All of its runners are destroyed with their files, leased and held ones too.</>;
}

export function EnvironmentPage({ id }: { id: string }) {
  const isNew = id === "new";
  const loaded = useLoad<Base>(id, async () => (isNew ? { environment: await blank() } : loadBase(id)));
  const go = useGo();
  const title = isNew ? "New environment" : loaded.data ? nameOf(loaded.data.environment) : `Environment ${id}`;
  return (
    <>
      <Header title={title} parent="Environments">
        {!isNew && loaded.data && (
          <Danger
            label="Delete"
            question={`Delete ${title}?`}
            consequence={<Losses id={id} />}
            action={() => request("DELETE", `execution-environments/${id}`).then(() => go("environments"))}
          />
        )}
      </Header>
      <When loaded={loaded}>{(opened) => <Form opened={opened} />}</When>
    </>
  );
}
