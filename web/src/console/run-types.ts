// What the console reads of runs, problems and the queue. api/openapi.yaml has the whole of them.

export const RUN_STATUSES = ["queued", "running", "done", "failed", "cancelled"] as const;
export const VERDICTS = [
  "ok",
  "wrong_answer",
  "runtime_error",
  "time_limit",
  "memory_limit",
  "output_limit",
  "compile_error",
] as const;

export interface Scored {
  score?: number | null;
  maxScore?: number | null;
}

export interface RunSummary extends Scored {
  id: string;
  status: (typeof RUN_STATUSES)[number];
  verdict: string | null;
  attempts: number;
  error?: string;
  executionEnvironmentId: number;
  owner: string;
  priority: number;
  key?: string;
  metadata?: Record<string, unknown>;
  queuedAt: string;
  startedAt: string | null;
  finishedAt: string | null;
  retriedAs?: string;
  retryOf?: string;
  callback?: { status: string; attempts: number; error?: string };
  dialect?: string;
  problem?: string;
  problemVersion?: string;
}

export interface RunPage {
  runs: RunSummary[];
  nextCursor: string | null;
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
  extraTimeMs?: number;
}

/** A place in an output, with the text around it. */
export interface Excerpt {
  offset: number;
  line: number;
  before: string;
  after: string;
  startsInsideLine: boolean;
  reachesEnd: boolean;
}

export interface Mismatch {
  expected: Excerpt;
  actual: Excerpt;
}

export interface TestResult {
  name: string;
  status: "passed" | "failed" | "skipped" | "missing";
  message: string | null;
  timeMs: number | null;
}

export interface CaseResult extends Step, Scored {
  name: string;
  timeLimit?: number;
  cpuTimeLimit?: number;
  group?: string;
  hidden?: boolean;
  feedback?: string;
  notes?: string;
  tests?: TestResult[];
  mismatch?: Mismatch;
}

export interface Limits {
  timeLimit: number;
  cpuTimeLimit: number | null;
  compileTimeLimit: number | null;
  memoryLimit: number;
  compileMemoryLimit?: number;
  outputLimit: number;
}

export interface CollectedFile {
  case: string;
  path: string;
  size: number;
  content: string;
  truncated?: boolean;
}

export interface Run extends RunSummary {
  trimmed?: boolean;
  compile?: Step | null;
  cases?: CaseResult[];
  groups?: (Scored & { name: string; verdict: string })[];
  files?: CollectedFile[];
  image?: string;
  digest?: string | null;
  node?: string | null;
  toolchain?: { language: string; version: string | null };
  limits?: Limits;
}

export interface RunRequest {
  source?: string;
  compile?: string;
  command?: string;
  stdin?: string;
  expectedOutput?: string;
  files?: { path: string; text?: string; content?: string }[];
  notBefore?: string;
}

export type Compare = "lines" | "exact" | "tokens";
export type JudgedBy = "comparison" | "checker" | "interactor" | "report";

export interface SetupFile {
  path: string;
  size: number;
  readonly: boolean;
}

export interface CaseSetup {
  command: string | null;
  arguments: string[];
  files: SetupFile[];
  stdinBytes: number;
  expectedOutputBytes: number | null;
  compare: Compare;
}

export interface RunSetup {
  compile: string | null;
  command: string;
  files: SetupFile[];
  judgedBy: JudgedBy;
  cases: CaseSetup[];
}

export type QueueCounts = Record<"ready" | "running" | "blocked" | "delayed" | "failed", number>;

export interface EnvironmentQueue extends QueueCounts {
  waitsFor?: "place" | "runner" | "worker" | "queue" | "store";
  reason?: string;
}

export interface Queue extends QueueCounts {
  enabled: boolean;
  /** Why runs cannot be kept just now. */
  stalled?: string;
  runsAtOnce: number;
  environments: Record<string, EnvironmentQueue>;
}

export interface RetriedRuns {
  retried: number;
  refused: number;
  refusals: { id: string; message: string }[];
}

export interface ProblemSummary {
  id: string;
  version: string;
  name?: string;
  owner: string;
  sharedWith?: string[];
  caseCount: number;
  bytes: number;
  updatedAt: string;
}

export interface ProblemCase {
  name: string;
  group: string | null;
  hidden: boolean;
  stdinBytes: number;
  expectedOutputBytes: number | null;
}

export interface ProblemDetails extends ProblemSummary {
  executionEnvironmentId: number | null;
  languages: string[];
  accept: string[] | null;
  judgedBy: JudgedBy;
  timeLimit: number;
  cpuTimeLimit: number | null;
  hasDefaultTimeLimit: boolean;
  memoryLimit: number | null;
  warnings: string[];
  cases?: ProblemCase[];
}

export interface ProblemResult extends RunSummary {
  submittedAt: string;
}

export interface Verification {
  solutions: (Scored & {
    solution: string;
    result: "agrees" | "differs" | "skipped";
    reason: string | null;
    run: string | null;
    verdict: string | null;
    cpuTimeMs: number | null;
  })[];
  graded: number;
  agreed: number;
  cpuTimeLimit: number | null;
  timeLimitIsDerived: boolean;
  warnings: string[];
}
