import { duration, size } from "../format";
import type { Exit } from "./protocol";

export function describe({ reason, exitCode, signal, message, runnerHeld }: Exit): string {
  switch (reason) {
    case "exited":
      return `Exited with code ${exitCode}`;
    case "signalled":
      return `Ended by ${signal ?? "a signal"}`;
    case "time_limit":
      return "Stopped at the time limit";
    case "memory_limit":
      return "Ran out of memory";
    case "runner_gone":
      return runnerHeld ? "The lease has ended" : "The runner is gone";
    default:
      return `The execution failed${message ? `: ${message}` : ""}`;
  }
}

export function usage({ wallTimeMs, cpuTimeMs, memoryKb }: Exit): string {
  const parts = [];
  if (wallTimeMs != null) parts.push(duration(wallTimeMs));
  // Without a memory figure the runner reported nothing, and a CPU time of 0 would be a guess.
  if (memoryKb) parts.push(`CPU ${duration(cpuTimeMs ?? 0)}`, size(memoryKb * 1024));
  return parts.join(" · ");
}
