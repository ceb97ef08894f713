/** A run that could not finish. Its message is all that the user needs. */
export class Failure extends Error {}

/** A mistake on the command line. */
export class UsageError extends Failure {}

/** The other side has gone away in mid-run. */
export class PeerLeft extends Failure {}

/** Prints an error on one line and sets the exit code. A fault in our own code keeps its stack. */
export function report(error: unknown, program: string): void {
  if (!(error instanceof Error) || error instanceof TypeError || error instanceof ReferenceError) throw error;
  const hint = error instanceof UsageError ? ` (see ${program} --help)` : '';
  console.error(`${program}: ${error.message}${hint}`);
  process.exitCode = error instanceof UsageError ? 2 : 1;
}
