import { descriptorOrThrow, orThrow, VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { lowestBit } from '../base/shared-words.js';
import { claimed } from './abi/layout.js';
import { BELLS, HANDLES, HandleState, ProcessWord } from './protocol.js';

const PAGE_BYTES = (ProcessWord.HANDLES + HANDLES) * 4;

export interface Ringable {
  /** Posts some of its requests, or with `whole` all. Returns whether any are left. */
  serve(whole: boolean): boolean;
}

/** The page through which one process rings and arms without a system call, and the handles that index it. */
export class Doorbells {
  readonly words: Int32Array;
  private readonly fd = descriptorOrThrow(native.createSparseFile(PAGE_BYTES), 'make shared memory');
  private readonly byBell = new Map<number, Ringable[]>();
  private readonly freeHandles: number[] = [];
  private lastHandle = 0;

  constructor() {
    const page = native.mapSparseFile(this.fd, 0, PAGE_BYTES);
    if (typeof page === 'number') native.close(this.fd);
    this.words = new Int32Array(orThrow(page, 'map memory'));
  }

  get isRung(): boolean {
    return Atomics.load(this.words, ProcessWord.RUNG) !== 0;
  }

  get hasQueuePairs(): boolean {
    return this.byBell.size > 0;
  }

  handOver(send: (fd: number) => void): void {
    send(this.fd);
    native.close(this.fd);
  }

  takeHandle(): number {
    if (this.freeHandles.length === 0 && this.lastHandle === HANDLES - 1)
      throw new VerbsError('ENOMEM', `a process can have ${HANDLES - 1} objects`);
    return this.freeHandles.pop() ?? ++this.lastHandle;
  }

  returnHandle(handle: number): void {
    this.setState(handle, HandleState.UNUSED);
    this.freeHandles.push(handle);
  }

  state(handle: number): HandleState {
    return claimed(Atomics.load(this.words, ProcessWord.HANDLES + handle));
  }

  setState(handle: number, state: HandleState): void {
    Atomics.store(this.words, ProcessWord.HANDLES + handle, state);
  }

  setAsleep(asleep: boolean): void {
    Atomics.store(this.words, ProcessWord.ASLEEP, Number(asleep));
  }

  add(handle: number, qp: Ringable): void {
    this.byBell.set(handle % BELLS, [...(this.byBell.get(handle % BELLS) ?? []), qp]);
  }

  remove(handle: number, qp: Ringable): void {
    const others = this.byBell.get(handle % BELLS)?.filter((other) => other !== qp) ?? [];
    if (others.length > 0) this.byBell.set(handle % BELLS, others);
    else this.byBell.delete(handle % BELLS);
  }

  /** Gives each queue pair that has rung a turn. Returns whether any had. */
  serve(whole: boolean): boolean {
    if (!this.isRung) return false;
    const { words } = this;
    for (let rung = Atomics.exchange(words, ProcessWord.RUNG, 0); rung !== 0; rung &= rung - 1) {
      const word = lowestBit(rung);
      let again = 0;
      for (
        let bells = Atomics.exchange(words, ProcessWord.BELLS + word, 0);
        bells !== 0;
        bells &= bells - 1
      ) {
        const bit = lowestBit(bells);
        for (const qp of this.byBell.get((word << 5) | bit) ?? []) if (qp.serve(whole)) again |= 1 << bit;
      }
      if (again === 0) continue;
      Atomics.or(words, ProcessWord.BELLS + word, again);
      Atomics.or(words, ProcessWord.RUNG, 1 << word);
    }
    return true;
  }
}
