/** What a program's request is known by in the engines: it comes back as the completion's `wr_id`. */
export class Ticket {
  /** Why the request could not be posted. One that is sure to fail was posted in its place. */
  refusal: string | undefined = undefined;
  /** The program asked for no completion. */
  silent = false;

  constructor(
    /** The halves of the program's `wr_id`. */
    readonly low: number,
    readonly high: number,
    /** For a send, who frees its place, and the index that follows that place. */
    readonly sender: { freeUpTo(index: number): void } | undefined,
    readonly next: number,
  ) {}
}
