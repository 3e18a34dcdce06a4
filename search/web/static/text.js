// Times, counts and paths as people read them.

/** As 1:05.2, or 1:01:05.2. */
export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const minutes = Math.floor(tenths / 600);
  const secondsText = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  if (minutes < 60) return `${minutes}:${secondsText}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`;
}

export const spanText = (span) => `${clock(span.start_s)}–${clock(span.end_s)}`;

export function lengthText(seconds) {
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function counted(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

/** Whether it starts at the root, a home folder, a Windows drive or a share. */
export const isFullPath = (path) => /^([/~]|[a-z]:[\\/]|\\\\)/i.test(path);

/** The server may run on Windows, wherever the browser is. */
const separatorOf = (path) => (path.startsWith("/") ? "/" : "\\");

export const fileName = (path) => path.split(separatorOf(path)).at(-1);
export const parentOf = (path) => path.slice(0, Math.max(0, path.lastIndexOf(separatorOf(path))));

/** As many of the last folders of `path` as tell it from every other file of its name among `paths`. */
export function shortFolder(path, paths) {
  const separator = separatorOf(path);
  const parts = path.split(separator);
  const others = paths.filter((other) => other !== path);
  const ending = (depth) => separator + parts.slice(-depth).join(separator);
  let depth = 2;
  while (depth < parts.length && others.some((other) => other.endsWith(ending(depth)))) depth++;
  return parts.slice(-depth, -1).join(separator);
}
