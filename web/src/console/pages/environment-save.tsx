// Saving an environment: a dry run first, a question if that shows a cost, and never over somebody else's change.

import { count } from "../../format";
import { request } from "../api";
import { Notice } from "../parts/basics";
import { Dialog } from "../parts/dialog";
import type { Environment } from "../types";
import type { UpdateRequest } from "./environment-draft";
import { readRemark } from "./environment-terms";

/** An environment as the form last read it. One that is yet to be created has no `tag`. */
export interface Base {
  environment: Environment;
  tag?: string;
}

export async function loadBase(id: number | string): Promise<Base> {
  const response = await request("GET", `execution-environments/${id}`);
  // A proxy that compresses the answer marks its tag as weak.
  return { environment: await response.json(), tag: response.headers.get("etag")?.replace(/^W\//, "") ?? "*" };
}

/** Fails with 412 if the environment is no longer as `base` has it. */
export function put(body: UpdateRequest, { tag }: Base, flags: { keepLeases: boolean; dryRun?: boolean }) {
  const query = `keepLeases=${flags.keepLeases}&dryRun=${flags.dryRun ?? false}`;
  const headers: Record<string, string> = tag ? { "if-match": tag } : { "if-none-match": "*" };
  return request("PUT", `execution-environments/${body.id}?${query}`, body, { headers });
}

/** What saving would cost. */
export interface Cost {
  endsLeases: number;
  /** Those of them that are past the new longest lease, and so end even if leases are kept. */
  endsAnyway: number;
  warnings: string[];
}

/** Undefined if there is nothing to ask about. */
export async function costOf(body: UpdateRequest, base: Base): Promise<Cost | undefined> {
  const dryRun = async (keepLeases: boolean): Promise<{ endsLeases: number; warnings: string[] }> =>
    (await put(body, base, { keepLeases, dryRun: true })).json();
  const { endsLeases, warnings } = await dryRun(false);
  if (endsLeases === 0) return warnings.length > 0 ? { endsLeases, endsAnyway: 0, warnings } : undefined;
  return { endsLeases, endsAnyway: (await dryRun(true)).endsLeases, warnings };
}

type QuestionProps = { cost: Cost; verb: string; save(keepLeases: boolean): void; closed(): void };

export function CostQuestion({ cost: { endsLeases, endsAnyway, warnings }, verb, save, closed }: QuestionProps) {
  const canKeep = endsLeases > endsAnyway;
  const buttons = canKeep ? (
    <>
      <button type="button" class="destroy" onClick={() => save(false)}>
        End the leases
      </button>
      <button type="button" class="primary" onClick={() => save(true)}>
        {endsAnyway > 0 ? "Keep the others" : "Keep the leases"}
      </button>
    </>
  ) : (
    <button type="button" class={endsLeases > 0 ? "destroy" : "primary"} onClick={() => save(true)}>
      {endsLeases > 0 ? "End the leases" : `${verb} anyway`}
    </button>
  );
  const title = endsLeases > 0 ? `This ends ${count(endsLeases, "lease")}` : "Not all of this will apply as written";
  return (
    <Dialog title={title} closed={closed} leave="Go back" buttons={buttons}>
      {canKeep && (
        <p class="muted">
          The change needs new runners. A lease that ends loses its files, unless it has a workspace. A lease that you
          keep goes on with the former image and limits. The change is saved either way.
        </p>
      )}
      {endsAnyway > 0 && (
        <p class="muted">
          {`“Longest lease” ends ${count(endsAnyway, "lease")} at once, in any case. To keep them, go back and raise it.`}
        </p>
      )}
      {warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {readRemark(warning).alone}
        </Notice>
      ))}
    </Dialog>
  );
}
