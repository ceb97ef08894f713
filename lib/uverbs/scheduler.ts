import { availableParallelism } from 'node:os';
import { descriptorOrThrow, orThrow } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor } from '../runtime/reactor.js';
import type { Agenda } from './agenda.js';
import type { Doorbells } from './doorbells.js';
import { DeviceState, DeviceWord } from './protocol.js';

const PAGE_BYTES = 4096;
/** How long the event loop may be kept waiting. */
const TURN_US = 1000;
/** For so long after a doorbell the device naps on a futex, which wakes it sooner than the event loop can. */
const LINGER_US = 5000;
/** Longer than the kernel's tick. An earlier timeout has it set the hardware timer twice, which doubles the latency in a VM. */
const NAP_US = 5000;
/** While a message waits for a receive, whose posting wakes nobody. */
const STARVED_NAP_US = 50;

const { nap } = native;

/** Decides when the device works and how it sleeps. It never spins, since the programs do and need the cores. */
export class Scheduler {
  readonly pageFd = descriptorOrThrow(native.createSparseFile(PAGE_BYTES), 'make shared memory');
  private readonly page = new Int32Array(
    orThrow(native.mapSparseFile(this.pageFd, 0, PAGE_BYTES), 'map memory'),
  );
  private programs: Doorbells[] = [];
  private awake = false;
  private lastWorkUs = 0.5;

  constructor(
    private readonly agenda: Agenda,
    /** A nap would keep packets from the network waiting. */
    private readonly mayNap: () => boolean,
  ) {
    this.page[DeviceWord.STATE] = DeviceState.IN_EVENT_LOOP;
    native.markLife(this.page);
  }

  add(program: Doorbells): void {
    this.programs = [...this.programs, program];
    program.setAsleep(!this.awake);
  }

  remove(program: Doorbells): void {
    this.programs = this.programs.filter((other) => other !== program);
    this.countPollers();
  }

  countPollers(): void {
    const pollers = this.programs.filter((program) => program.hasQueuePairs).length;
    this.page[DeviceWord.CROWDED] = Number(pollers > availableParallelism());
  }

  /** A program that found the device asleep has rung. */
  wake(): void {
    if (this.awake) return;
    this.awake = true;
    for (const program of this.programs) program.setAsleep(false);
    this.work();
  }

  /** Does all that a program has posted, so that its next command comes after that. */
  catchUp(program: Doorbells): void {
    program.serve(true);
    this.agenda.performAll();
  }

  private readonly work = (): void => {
    const { page } = this;
    const startUs = reactor.nowUs();
    Atomics.store(page, DeviceWord.STATE, DeviceState.WORKING);
    for (;;) {
      const worked = this.pass();
      const nowUs = reactor.nowUs();
      if (worked) this.lastWorkUs = nowUs;
      else if ((nowUs - this.lastWorkUs > LINGER_US || !this.mayNap()) && this.fallAsleep()) return;
      if (Atomics.exchange(page, DeviceWord.CALLED, 0) !== 0 || nowUs - startUs > TURN_US) break;
      if (!worked) this.takeNap(nowUs);
    }
    setImmediate(this.work);
  };

  private pass(): boolean {
    const { agenda, programs } = this;
    let worked = false;
    agenda.willPerformAll();
    for (let index = 0; index < programs.length; index++) if (programs[index].serve(false)) worked = true;
    if (agenda.retryStarved()) worked = true;
    return agenda.performAll() || worked;
  }

  private isRung(): boolean {
    return this.programs.some((program) => program.isRung);
  }

  private takeNap(nowUs: number): void {
    const { page } = this;
    const untilTimerUs = Math.max(Math.ceil(reactor.nextTimerUs - nowUs), TURN_US);
    Atomics.store(page, DeviceWord.STATE, DeviceState.NAPPING);
    if (!this.isRung() && Atomics.load(page, DeviceWord.CALLED) === 0)
      nap(page, this.agenda.starved.size > 0 ? STARVED_NAP_US : Math.min(NAP_US, untilTimerUs));
    Atomics.store(page, DeviceWord.STATE, DeviceState.WORKING);
  }

  /** False if a doorbell came in between. */
  private fallAsleep(): boolean {
    Atomics.store(this.page, DeviceWord.STATE, DeviceState.IN_EVENT_LOOP);
    for (const program of this.programs) program.setAsleep(true);
    this.awake = this.isRung();
    return !this.awake;
  }
}
