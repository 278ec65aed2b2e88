// Why a run has not started.

import { count } from "../../format";
import { get } from "../api";
import { useLoad } from "../hooks";
import { Notice } from "../parts/basics";
import { RunLink } from "../parts/run-labels";
import type { EnvironmentQueue, Queue, RunPage, RunSummary } from "../run-types";

/** What the ready runs of an environment wait for, as a sentence. */
export function shortageOf(queue: Queue, { waitsFor, reason }: Partial<EnvironmentQueue>): string {
  if (queue.stalled) return `Results cannot be stored: ${queue.stalled}.`;
  if (!queue.enabled) return "An admin has paused the queue.";
  if (reason) return `No ${waitsFor === "worker" ? "worker" : "runner"} can take runs of this environment: ${reason}.`;
  if (waitsFor === "runner") return "A runner is being made ready.";
  return `All places are taken: ${count(queue.runsAtOnce, "run")} can be graded at once.`;
}

/** A run of the same token and key that goes before `run`. */
async function findBlocker(run: RunSummary): Promise<RunSummary | undefined> {
  if (!run.key) return undefined;
  const withKey = async (status: string) => {
    const { runs } = await get<RunPage>(`runs?${new URLSearchParams({ key: run.key ?? "", status })}`);
    return runs.filter(({ id, owner }) => owner === run.owner && id !== run.id);
  };
  const goesFirst = (other: RunSummary) =>
    other.priority === run.priority ? other.id < run.id : other.priority > run.priority;
  return (await withKey("running"))[0] ?? (await withKey("queued")).find(goesFirst);
}

export function WhyItWaits({ run, notBefore }: { run: RunSummary; notBefore?: string }) {
  const load = () => Promise.all([get<Queue>("queue"), findBlocker(run)]);
  const [queue, blocker] = useLoad(run.id, load, ["run"]).data ?? [];
  if (!queue) return null;
  const environment: Partial<EnvironmentQueue> = queue.environments[run.executionEnvironmentId] ?? {};
  const { ready = 0, blocked = 0, delayed = 0 } = environment;
  const isEarly = !!notBefore && delayed > 0 && Date.parse(notBefore) > Date.now();
  const isBlocked = !isEarly && !!blocker && blocked > 0;
  const isPostponed = !!run.error && delayed > 0;
  const isStopped = !queue.enabled || !!queue.stalled;
  const isReady = ready > 0 && !(isEarly || isBlocked || isPostponed);
  if (!(isEarly || isBlocked || isPostponed || isStopped || isReady)) return null;
  return (
    <Notice tone={isStopped || environment.reason ? "warn" : "info"}>
      <strong>Why it waits. </strong>
      {isEarly && `It may not start before ${new Date(notBefore).toLocaleString([], { timeZoneName: "short" })}. `}
      {isBlocked && (
        <>
          Runs with one key go one at a time, and <RunLink id={blocker.id} /> comes first.{" "}
        </>
      )}
      {isPostponed && "Its last attempt failed, and the next follows after a pause. "}
      {(isStopped || isReady) && shortageOf(queue, environment)}
      {isReady && ready > 1 && ` It is one of ${count(ready, "run")} that are ready in its environment.`}
    </Notice>
  );
}
