import { count } from "../../format";
import { get, hasStatus, listEnvironments, nameOf } from "../api";
import type { History } from "../claims";
import { useLoad } from "../hooks";
import { Card, Empty, Header, Tile, When } from "../parts/basics";
import { Icon } from "../parts/icon";
import { ClaimPlots } from "../parts/plots";
import type { Environment, PoolStatus, WarmUp } from "../types";
import { inFormTerms } from "./environment-terms";
import { inLocalTime } from "./environment-times";
import { Updates } from "./environment-updates";

const SHOWN_WARM_UPS = 3;

type Pool = { environment: Environment; status: PoolStatus };

async function loadPools(): Promise<Pool[]> {
  const pools = (await listEnvironments()).map((environment) =>
    get<PoolStatus>(`execution-environments/${environment.id}/status`).then(
      (status) => [{ environment, status }],
      // It was deleted between the two requests.
      (error) => (hasStatus(error, 404) ? [] : Promise.reject(error)),
    ),
  );
  return (await Promise.all(pools)).flat();
}

function Level({ status: { available, targetPoolSize, runners, waitingClaims } }: { status: PoolStatus }) {
  const parts = [
    ["ready", "good", available],
    ["booting", "warn", runners.booting],
    ["missing", "none", Math.max(0, targetPoolSize - available - runners.booting)],
    ["leased", "info", runners.leased],
  ] as const;
  return (
    <div class="level">
      <div class="bar" aria-hidden="true">
        {parts.map(([name, tone, size]) => size > 0 && <span key={name} class={tone} style={{ flexGrow: size }} />)}
      </div>
      <div class="legend">
        <span class="key good">{`${available} of ${targetPoolSize} ready`}</span>
        {runners.booting > 0 && <span class="key warn">{runners.booting} booting</span>}
        <span class="key info">{runners.leased} leased</span>
        {waitingClaims > 0 && <span class="key bad">{waitingClaims} waiting</span>}
      </div>
    </div>
  );
}

/** The next few, and then those that are over. */
function WarmUpList({ windows }: { windows: WarmUp[] }) {
  const isOver = ({ until }: WarmUp) => Date.parse(until) <= Date.now();
  const sorted = windows.toSorted(
    (a, b) => Number(isOver(a)) - Number(isOver(b)) || Date.parse(a.from) - Date.parse(b.from),
  );
  const line = (window: WarmUp, index: number) => {
    const title = isOver(window) ? "Past warm-up" : Date.parse(window.from) <= Date.now() ? "Warm-up now" : "Warm-up";
    return (
      <li key={index}>
        {`${title}: ${count(window.poolSize, "runner")} from ${inLocalTime(window.from)} until ${inLocalTime(window.until)}`}
      </li>
    );
  };
  return (
    windows.length > 0 && (
      <ul class="muted wide">
        {sorted.slice(0, SHOWN_WARM_UPS).map(line)}
        {windows.length > SHOWN_WARM_UPS && <li>{`And ${windows.length - SHOWN_WARM_UPS} more`}</li>}
      </ul>
    )
  );
}

function PoolRow({ environment, status }: Pool) {
  const { id, image, memoryLimit, networkAccess } = environment;
  return (
    <li class="pool" aria-label={nameOf(environment)}>
      <div>
        <h3>
          <a href={`#/environments/${id}`}>{nameOf(environment)}</a> <span class="badge plain">id {id}</span>
        </h3>
        <p class="muted">
          <code title={status.digest ?? undefined}>{image}</code> · {memoryLimit} MB ·{" "}
          {networkAccess ? "network" : "no network"}
        </p>
      </div>
      <Level status={status} />
      <div class="row">
        <a class="button" href={`#/runners?environment=${id}`}>
          Runners
        </a>
        <a class="button" href={`#/playground?environment=${id}`}>
          Try
        </a>
        <a class="button" href={`#/environments/${id}`}>
          Edit
        </a>
      </div>
      <WarmUpList windows={environment.warmUp ?? []} />
      {status.reason && <p class="reason">{inFormTerms(status.reason)}</p>}
    </li>
  );
}

function Totals({ pools }: { pools: Pool[] }) {
  const sum = (of: (status: PoolStatus) => number) => pools.reduce((total, { status }) => total + of(status), 0);
  const wanted = count(
    sum((status) => status.targetPoolSize),
    "runner",
  );
  return (
    <div class="tiles">
      <Tile label="Ready" value={sum((status) => status.available)} note={`of ${wanted} wanted`} />
      <Tile label="Leased" value={sum((status) => status.runners.leased)} note="in use now" />
      <Tile label="Booting" value={sum((status) => status.runners.booting)} note="refilling the pools" />
      <Tile label="Waiting" value={sum((status) => status.waitingClaims)} note="claims without a runner" tone="bad" />
    </div>
  );
}

export function Environments({ claims }: { claims: History }) {
  const pools = useLoad("pools", loadPools, ["runner", "environment"]);
  const create = (
    <a class="button primary" href="#/environments/new">
      <Icon name="plus" /> New environment
    </a>
  );
  return (
    <>
      <Header title="Environments" about="Each keeps a pool of warm runners for one image.">
        {pools.data?.length !== 0 && create}
      </Header>
      <Updates />
      <When loaded={pools}>
        {(pools) =>
          pools.length === 0 ? (
            <Empty icon="environments" title="No environments yet">
              <p>
                Create one to start a pool. On the local backend, the image <code>host</code> offers this machine's own
                programs.
              </p>
              {create}
            </Empty>
          ) : (
            <>
              <Totals pools={pools} />
              <ClaimPlots history={claims} />
              <Card title="Pools">
                <ul>
                  {pools.map((pool) => (
                    <PoolRow key={pool.environment.id} {...pool} />
                  ))}
                </ul>
              </Card>
            </>
          )
        }
      </When>
    </>
  );
}
