import { randomFillSync } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { clearTimeout, setImmediate, setTimeout } from 'node:timers';
import { endCall } from '../core/after-call.js';
import { descriptorOrThrow } from '../base/errors.js';
import { native } from '../base/native.js';
import type { Demand, Runtime } from '../core/runtime.js';
import { Timer, TimerHeap } from '../core/timers.js';
import { behindPromises } from './behind-promises.js';
import { PeerSet } from './peer-set.js';
import { SpinBudget } from './spin-budget.js';

/** Who reads a descriptor besides the event loop: nobody, or verbs calls that need this host or the network. */
export type Audience = 'loop' | 'host' | 'network';

export interface NetworkSource {
  progress(): void;
  /** Sends what it has gathered. */
  onIdle(): void;
}

const TURN_US = 1000;
/** How often a caller that only ever polls looks for new, dead and idle peers on this host. */
const HOST_CHECK_US = 5000;
/** A peer with a core of its own mostly answers within this time. */
const YIELD_AFTER_US = 4;
/** A yield that takes longer has let another thread run. */
const IDLE_YIELD_US = 2;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

const { nodeTiming } = performance;

function nowUs(): number {
  return performance.now() * 1000;
}

/** The runtime of real devices: one for each thread, driven by verbs calls and by the event loop. */
class Reactor implements Runtime {
  readonly nowUs = nowUs;
  readonly peers = new PeerSet(() => this.queueTurn());
  /** False for a thread whose spinning would only take a core from those that it serves. */
  spins = true;
  private readonly timers = new TimerHeap(nowUs, () => this.setAlarm());
  private alarm: NodeJS.Timeout | undefined = undefined;
  private alarmUs = Infinity;
  private readonly watchers = new Map<number, { audience: Audience; onReadable: () => void }>();
  private hostWatchers = 0;
  private networkSources: NetworkSource[] = [];
  private readonly readyFds = new Int32Array(256);
  private readonly entropy = new Uint32Array(256);
  private entropyLeft = 0;
  private holds = 0;
  private polls = 0;
  private hostCheckUs = 0.5;
  /** Counts what was scheduled for user code, so that a spin can tell when it has done its job. */
  private deferred = 0;
  /** Counts batches of packets, some of which need only an answer and so schedule nothing. */
  private arrivals = 0;
  private readonly spinBudget = new SpinBudget();
  private spinQueued = false;
  private sharesCore = false;
  private turnQueued = false;
  private turnDueUs = 0.5;
  private overdue = false;
  /** How long the event loop had slept in all when a turn was last due. */
  private idleTime = -0.5;
  private keepsAlive = false;

  constructor() {
    native.onReadable(() => this.onReadable());
  }

  /** Takes the descriptor that waiting needs, while there is a caller to tell if none is left. */
  prepare(): void {
    descriptorOrThrow(native.keepAlive(this.keepsAlive), 'wait for events');
  }

  timer(callback: () => void): Timer {
    return new Timer(this.timers, callback);
  }

  /** When the first timer is due, by `nowUs`. */
  get nextTimerUs(): number {
    return this.timers.first?.deadlineUs ?? Infinity;
  }

  random32(): number {
    if (this.entropyLeft === 0) this.entropyLeft = randomFillSync(this.entropy).length;
    return this.entropy[--this.entropyLeft];
  }

  defer(callback: () => void): void {
    this.deferred++;
    if (this.mustYield()) setImmediate(callback);
    else void RESOLVED.then(() => runDeferred(callback));
  }

  nextTurn(callback: () => void): void {
    setImmediate(callback);
  }

  mustYield(): boolean {
    return this.overdue || (nowUs() > this.turnDueUs && this.checkOverdue());
  }

  // The turn applies these, which spares a native call for each short wait.
  hold(): void {
    if (this.holds++ === 0) this.queueTurn();
  }

  release(): void {
    if (--this.holds === 0) this.queueTurn();
  }

  /** Someone waits for a peer, so spin for a while before the event loop sleeps. */
  expect(): void {
    if (this.spinQueued || !this.spins || this.peers.size + this.networkSources.length === 0) return;
    if (!this.spinBudget.mayAllow) return;
    this.spinQueued = true;
    this.spinSoon();
  }

  progress(network: boolean): void {
    this.peers.poll(undefined);
    if (network) this.progressNetwork();
  }

  poll(network: boolean, isEmpty: boolean, demand: Demand): void {
    // A poll that finds its CQ empty looks at all; one that has completions to give does so now and then.
    const isDue = (++this.polls & 63) === 0;
    this.peers.poll(demand);
    if (network && (isEmpty || isDue)) this.progressNetwork();
    if (isDue && this.hostWatchers > 0) this.checkHost();
    if ((isEmpty || isDue) && this.timers.first !== undefined) this.fireTimers();
  }

  watch(fd: number, audience: Audience, onReadable: () => void): void {
    if (!this.watchers.has(fd)) descriptorOrThrow(native.watch(fd), 'watch a socket');
    this.forget(fd);
    this.watchers.set(fd, { audience, onReadable });
    if (audience === 'host') this.hostWatchers++;
  }

  unwatch(fd: number): void {
    this.forget(fd);
    native.unwatch(fd);
  }

  close(fd: number): void {
    this.forget(fd);
    native.close(fd);
  }

  /** Serves the readable descriptors of one audience, or of all. */
  serve(audience?: Audience): void {
    const count = native.readable(this.readyFds);
    // A handler may come back here, so more than one has to be copied out.
    const fds = count > 1 ? this.readyFds.slice(0, count) : this.readyFds;
    for (let index = 0; index < count; index++) {
      const watcher = this.watchers.get(fds[index]);
      if (watcher !== undefined && (audience ?? watcher.audience) === watcher.audience) watcher.onReadable();
    }
  }

  // The list is replaced, not changed, since a source may come or go while it is being walked.
  addNetworkSource(source: NetworkSource): void {
    this.networkSources = [...this.networkSources, source];
  }

  removeSource(source: NetworkSource): void {
    this.networkSources = this.networkSources.filter((other) => other !== source);
  }

  noteArrival(): void {
    this.arrivals = (this.arrivals + 1) | 0;
  }

  private forget(fd: number): void {
    if (this.watchers.get(fd)?.audience === 'host') this.hostWatchers--;
    this.watchers.delete(fd);
  }

  private progressNetwork(): void {
    const sources = this.networkSources;
    for (let index = 0; index < sources.length; index++) sources[index].onIdle();
    if (sources.length > 2) this.serve('network');
    else for (let index = 0; index < sources.length; index++) sources[index].progress();
  }

  private checkHost(): void {
    const now = nowUs();
    if (now < this.hostCheckUs) return;
    this.hostCheckUs = now + HOST_CHECK_US;
    this.serve('host');
    this.peers.parkIdle();
  }

  private fireTimers(): void {
    const { first } = this.timers;
    // Spelled out, since V8 boxes a time that comes from a call which it has not inlined.
    if (first === undefined || performance.now() * 1000 < first.deadlineUs) return;
    this.progress(true); // an answer that is waiting to be read is not late
    this.timers.fireDue();
    this.setAlarm();
  }

  private setAlarm(): void {
    const deadlineUs = this.nextTimerUs;
    // Node's timers count in milliseconds, so a slightly earlier deadline is not worth a new one.
    if (deadlineUs + 1000 >= this.alarmUs || deadlineUs === Infinity) return;
    clearTimeout(this.alarm);
    const delayMs = Math.min(Math.max(1, Math.ceil((deadlineUs - nowUs()) / 1000)), LONGEST_TIMEOUT_MS);
    this.alarmUs = deadlineUs;
    this.alarm = setTimeout(this.onAlarm, delayMs).unref();
  }

  private readonly onAlarm = (): void => {
    this.alarmUs = Infinity;
    this.fireTimers();
    this.setAlarm();
    endCall();
  };

  private onReadable(): void {
    const { arrivals } = this;
    this.spinBudget.onWake(nowUs());
    this.peers.onWake();
    this.serve();
    this.peers.serveOnce();
    endCall();
    if (this.arrivals !== arrivals) this.expect();
  }

  /** An event loop that has slept has had its turn, so sparse traffic needs no immediate to find that out. */
  private checkOverdue(): boolean {
    const { idleTime } = nodeTiming;
    this.overdue = this.turnQueued || idleTime === this.idleTime;
    this.idleTime = idleTime;
    if (this.overdue) this.queueTurn();
    else this.turnDueUs = nowUs() + TURN_US;
    return this.overdue;
  }

  private queueTurn(): void {
    if (this.turnQueued) return;
    this.turnQueued = true;
    this.turnDueUs = nowUs() + TURN_US;
    setImmediate(this.onTurn);
  }

  private readonly onTurn = (): void => {
    const wasBusy = this.overdue;
    this.turnQueued = this.overdue = false;
    if (this.keepsAlive !== this.holds > 0) native.keepAlive((this.keepsAlive = this.holds > 0));
    if (wasBusy) {
      // Work is flowing, so stay awake for it.
      this.queueTurn();
      this.expect();
      this.progress(false);
      if (this.hostWatchers > 0) this.checkHost();
    } else this.peers.sleep();
    endCall();
  };

  private readonly spinSoon = behindPromises(() => this.spin());

  private readonly spin = (): void => {
    const { deferred, arrivals, spinBudget } = this;
    const startUs = nowUs();
    const limitUs = spinBudget.limitUs(startUs);
    this.spinQueued = false;
    this.queueTurn();
    if (startUs + limitUs > this.turnDueUs) {
      this.overdue = true;
      return;
    }
    this.peers.stayAwake();
    let lentUs = 0;
    let atUs = startUs;
    for (let round = 1; ; round++) {
      this.progress(true);
      endCall();
      if (this.deferred !== deferred || this.arrivals !== arrivals) break;
      if ((round & 7) !== 0 && this.networkSources.length === 0 && !this.sharesCore) continue;
      atUs = nowUs();
      if (atUs - startUs - lentUs >= limitUs || atUs > this.turnDueUs) {
        spinBudget.charge(startUs, atUs - startUs - lentUs, false);
        return;
      }
      if (!this.sharesCore && atUs - startUs < YIELD_AFTER_US) continue;
      // The peer may need this very core. What others did with it is no loss, unless they kept it for long.
      native.yieldCore();
      const awayUs = nowUs() - atUs;
      atUs += awayUs;
      this.sharesCore = awayUs > IDLE_YIELD_US;
      if (this.sharesCore && awayUs < TURN_US) lentUs += awayUs - IDLE_YIELD_US;
    }
    spinBudget.charge(startUs, atUs - startUs - lentUs, true);
    spinBudget.onWake(atUs);
    if (this.deferred === deferred) this.expect();
  };
}

const RESOLVED = Promise.resolve();

/** A listener's exception is an uncaught one, as with any emitter, and not a rejection. */
function runDeferred(callback: () => void): void {
  try {
    callback();
  } catch (error) {
    process.nextTick(() => {
      throw error;
    });
  }
}

export const reactor = new Reactor();
