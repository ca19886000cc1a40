let callers: number | null = null;

/** Call it first. Rootless engines read what we write, and root runs it, so no mode may depend on who has called us. */
export function useOwnUmask(): void {
  callers = process.umask(0o022);
}

/** Runs `work`, which must not be asynchronous, for what is the caller's own: their command, or a folder they named. */
export function withCallersUmask<Result>(work: () => Result): Result {
  if (callers === null) return work();
  const own = process.umask(callers);
  try {
    return work();
  } finally {
    process.umask(own);
  }
}
