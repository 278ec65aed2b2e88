// What the console reads of the API's answers. api/openapi.yaml has the whole of them.

export interface Identity {
  name: string;
  role: "admin" | "client";
  authenticated: boolean;
}

export interface WarmUp {
  from: string;
  until: string;
  poolSize: number;
}

export interface Environment {
  id: number;
  image: string;
  prewarmingPoolSize: number;
  cpuLimit: number;
  memoryLimit: number;
  networkAccess: boolean;
  exposedPorts: number[];
  name?: string;
  maxPoolSize?: number;
  warmUp?: WarmUp[];
  maxRunners?: number;
  claimTimeout?: number;
  maxLeaseTime?: number;
  pidsLimit?: number;
  diskLimit?: number;
  placement?: object;
}

export const RUNNER_STATES = ["idle", "booting", "leased", "released", "stopping", "unknown"] as const;
export type RunnerState = (typeof RUNNER_STATES)[number];
export type IdleBehavior = "run" | "hold" | "drain";

export interface PoolStatus {
  digest: string | null;
  targetPoolSize: number;
  available: number;
  runners: Record<RunnerState, number>;
  waitingClaims: number;
  reason: string | null;
}

export interface EnvironmentUpdate {
  executionEnvironmentId: number;
  state: "waiting" | "running" | "succeeded" | "failed";
  name: string | null;
  image: string | null;
  step: string | null;
  percent: number | null;
  cause: string | null;
  startedAt: string;
  finishedAt: string | null;
}

export interface Execution {
  executionId: string;
  command: string;
  startedAt: string;
}

export interface Runner {
  id: string;
  executionEnvironmentId: number;
  state: RunnerState;
  idleBehavior: IdleBehavior;
  owner: string | null;
  node: string | null;
  attributes: Record<string, string>;
  reason: string | null;
  createdAt: string;
  lastActivityAt: string;
  runningExecutions: number;
  workspace?: string | null;
  metadata?: Record<string, unknown> | null;
}

export interface FileEntry {
  name: string;
  entryType: string;
  size: number;
  owner: string;
  linkTarget?: string;
}

export interface Language {
  id: string;
  name: string;
  version: string;
  executionEnvironmentId: number;
  sourceName: string;
  compile: string | null;
  command: string;
  variables: Record<string, string>;
  preparation?: "pending" | "running" | "ready" | "failed" | "off";
}

export interface ServerEvent {
  type: "runner" | "execution" | "run" | "environment" | "missed";
}
