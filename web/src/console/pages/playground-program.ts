// The playground's program, whose command follows the name of its file.

export interface Program {
  file: string;
  text: string;
  command: string;
  /** The file's name when the command was written, if it has been renamed since. */
  writtenFor?: string;
}

/** One word for a shell, which no program takes for an option. */
function quote(path: string): string {
  const word = path.startsWith("-") ? `./${path}` : path;
  return /^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Replaces `old` where it is a whole word, bare or as `quote` wrote it, perhaps after `./`. */
function replaceWord(command: string, old: string, next: string): string {
  const forms = [old, quote(old)].map((form) => form.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"));
  const word = new RegExp(`(^|[\\s;&|(<])(\\./)?(["']?)(?:${forms.join("|")})\\3(?=$|[\\s;&|)<>])`, "g");
  return command.replace(word, (_, before, here = "") => `${before}${here}${quote(next)}`);
}

/** The command for the file's present name. It is made from the written one, so names that were only typed on the way leave no trace. */
export function commandOf({ file, command, writtenFor }: Program): string {
  if (!file || !writtenFor || writtenFor === file) return command;
  const renamed = replaceWord(command, writtenFor, file);
  // Java runs a class by its name, and the former one is still there.
  const [oldClass, newClass] = [writtenFor, file].map((name) => name.match(/([^/]+)\.java$/)?.[1]);
  return oldClass && newClass ? replaceWord(renamed, oldClass, newClass) : renamed;
}

export const withFile = (program: Program, file: string): Program => ({
  ...program,
  file,
  writtenFor: program.writtenFor ?? program.file,
});

export const withCommand = (program: Program, command: string): Program => ({
  ...program,
  command,
  writtenFor: undefined,
});
