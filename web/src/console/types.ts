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

export const RUN_STATUSES = ["queued", "running", "done", "failed", "cancelled"] as const;

export interface Language {
  id: string;
  name: string;
  version: string;
  executionEnvironmentId: number;
  sourceName: string;
  compile: string | null;
  command: string;
  variables: Record<string, string>;
}

export interface RunSummary {
  id: string;
  status: (typeof RUN_STATUSES)[number];
  verdict: string | null;
  attempts: number;
  error?: string;
  executionEnvironmentId: number;
  owner: string;
  priority: number;
  key?: string;
  metadata?: unknown;
  queuedAt: string;
  startedAt: string | null;
  finishedAt: string | null;
  retriedAs?: string;
  callback?: { status: string; attempts: number; error?: string };
}

export interface Step {
  verdict: string;
  message?: string;
  exitCode: number;
  signal: string | null;
  stdout: string;
  stderr: string;
  truncated?: boolean;
  wallTimeMs: number;
  cpuTimeMs: number;
  memoryKb: number;
  processesLeftBehind?: number;
}

export interface Run extends RunSummary {
  trimmed?: boolean;
  compile?: Step | null;
  cases?: (Step & { name: string })[];
  files?: { case: string; path: string; size: number; content: string; truncated?: boolean }[];
  image?: string;
  digest?: string | null;
  node?: string | null;
  toolchain?: { language: string; version: string | null };
  limits?: { timeLimit: number; cpuTimeLimit: number | null; memoryLimit: number };
}

interface Feed {
  stdin?: string;
  expectedOutput?: string;
}

export interface RunRequest extends Feed {
  language?: string;
  source?: string;
  compile?: string;
  command?: string;
  files?: { path: string; text?: string; content?: string }[];
  cases?: Feed[];
}

export type QueueCounts = Record<"ready" | "running" | "blocked" | "delayed" | "failed", number>;

export interface Queue extends QueueCounts {
  enabled: boolean;
  /** Why runs cannot be kept just now. */
  stalled?: string;
  environments: Record<string, QueueCounts & { reason?: string }>;
}

export interface ServerEvent {
  type: "runner" | "execution" | "run" | "environment" | "missed";
  executionEnvironmentId?: number;
  change?: string;
  step?: string;
  done?: number;
  total?: number;
}
