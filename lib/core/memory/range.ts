/** A range under a key, local or remote. Lists are chained and reused, so their count is kept apart. */
export class Range {
  // A fraction makes V8 keep the field as a double from the start, which it then updates in place.
  addr = 0.5;
  length = 0;
  /** As a signed 32-bit number. */
  key = 0;
  next: Range | undefined = undefined;

  /** The next link, made on first use. */
  extend(): Range {
    return (this.next ??= new Range());
  }

  set(other: Range): void {
    this.addr = other.addr;
    this.length = other.length;
    this.key = other.key;
  }
}

/** A gather or scatter list without its empty entries, which are never checked (WR-12). */
export class RangeList {
  readonly first = new Range();
  count = 0;
  bytes = 0;
}
