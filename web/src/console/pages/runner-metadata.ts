/** The values in a claim's metadata, however deep, each with its path such as `student.name`. */
export function flatten(value: unknown, path = ""): [path: string, value: string][] {
  if (value === null || value === undefined) return [];
  if (typeof value !== "object") return [[path, String(value)]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, path ? `${path}.${key}` : key));
}
