// The server's messages about an environment, in the words of the form.

import { inLocalTime } from "./environment-times";

/** Each field's name in the API, and its label. */
export const LABELS = {
  id: "Id",
  name: "Name",
  image: "Image",
  prewarmingPoolSize: "Warm runners",
  maxPoolSize: "Grow up to",
  maxRunners: "Most runners",
  claimTimeout: "Claim timeout (s)",
  warmUp: "Warm-up windows",
  memoryLimit: "Memory (MB)",
  cpuLimit: "CPU share (MHz)",
  pidsLimit: "Processes",
  diskLimit: "Disk (MB)",
  maxLeaseTime: "Longest lease (s)",
  networkAccess: "Network access",
  exposedPorts: "Exposed ports",
  placement: "Placement (JSON)",
} as const;
export type Field = keyof typeof LABELS;

export const WINDOW_LABELS = { from: "From", until: "Until", poolSize: "Runners" } as const;

const isField = (name: string): name is Field => Object.hasOwn(LABELS, name);
const withoutUnit = (field: Field) => LABELS[field].replace(/ \(.*/, "");

/** Replaces the API's names of fields, and times in UTC. Names such as `image` are plain words, and stay. */
export function inFormTerms(text: string): string {
  return text
    .replace(/(?<![\w/:.-])[a-z]+[A-Z]\w+/g, (name) => (isField(name) ? `“${withoutUnit(name)}”` : name))
    .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, inLocalTime)
    .replace(/^invalid (?:value|type): .*?, expected /, "must be ");
}

export interface Remark {
  /** The field that it is about, if the form has that field. */
  field?: Field;
  /** What to say beside that field. */
  beside: string;
  /** What to say anywhere else. */
  alone: string;
}

/** Reads an error or a warning, which starts with its field's path if it has one. */
export function readRemark(message: string): Remark {
  const [, field = "", inside = "", rest = ""] = message.match(/^(\w+)([.[]\S*?)?:? (.*)$/s) ?? [];
  if (!isField(field)) return { beside: inFormTerms(message), alone: inFormTerms(message) };
  const problem = inFormTerms(rest);
  const [, index, part] = inside.match(/^\[(\d+)\](?:\.(from|until|poolSize))?$/) ?? [];
  if (field === "warmUp" && index) {
    const place = `Warm-up window ${Number(index) + 1}${part ? `, ${WINDOW_LABELS[part as keyof typeof WINDOW_LABELS]}` : ""}`;
    const said = `${place}: ${problem.replace(/than from$/, "than From")}`;
    return { field, beside: said, alone: said };
  }
  // The keys of the placement's JSON are the admin's own text.
  const beside = inside.startsWith(".") ? `${inside.slice(1)}: ${problem}` : problem;
  return { field, beside, alone: `${withoutUnit(field)}: ${beside}` };
}
