import { Right } from './grant.js';
import type { KeyTable } from './keys.js';
import { NO_MEMORY, type Memory } from './memory.js';
import { REACH_BYTES } from './rows.js';
import { keepUntilChange, type Voidable } from './voiding.js';

/** The last key that was good for one use, so that the next range with it needs only its bounds checked. */
export class Permit implements Voidable {
  key = 0;
  start = 0.5;
  /** -1 while it is void. */
  length = -1;
  memory: Memory = NO_MEMORY;
  /** Where `start` lies in the memory. */
  offset = 0;
  /** Those of its region. */
  rights = 0;

  constructor(
    private readonly keys: KeyTable,
    private readonly pd: number,
    private readonly needs: number,
  ) {}

  /** Makes this the permit of `key`, if it can. False is no refusal: it leaves the range to the full checks. */
  takes(key: number): boolean {
    return key === this.key || this.renew(key);
  }

  void(): void {
    this.key = 0;
    this.length = -1;
  }

  /** Only for a region from `reg_mr`. Windows and fast regions change too often. */
  private renew(key: number): boolean {
    const grant = (key | 0) === key ? this.keys.find(key) : undefined;
    if (grant?.kind !== 'region' || !grant.allows(this.pd, this.needs | Right.GATHER)) return false;
    const { memory, offset } = grant;
    if (grant.startTop !== 0 || offset >= REACH_BYTES) return false;
    if (this.length < 0) keepUntilChange(this);
    this.key = key | 0;
    this.memory = memory;
    this.rights = grant.rights;
    this.start = grant.start;
    this.length = Math.min(grant.length, REACH_BYTES - offset) | 0;
    this.offset = offset | 0;
    return true;
  }
}
