import { barrier } from '../base/barrier.js';
import { orThrow, VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { afterCall } from '../core/after-call.js';
import { pin } from '../core/memory/memory.js';
import type { Demand } from '../core/runtime.js';
import { Bell, BELL_BYTES, MAX_LINKS } from './bell.js';

/** More busy peers than this cost a poll more than they save by not ringing. */
const MOST_POLLED = 16;
/** To stop polling a link costs as much as this many rings. */
const RINGS_BEFORE_POLLING = 8;

/** A link through shared memory. */
export interface PeerLink {
  /** It waits for something that rings no bell, such as the peer's greeting. */
  readonly needsPolling: boolean;
  /** Takes in what has come, or at least enough for `demand`. False if there was nothing to do. */
  progress(demand: Demand | undefined): boolean;
  /** Lets the peer ring again. Comes before the `progress` that its ring calls for. */
  answerBell(): void;
  /** Tells the peer whether we look at its ring by ourselves. */
  showPolled(polled: boolean): void;
}

/** A link's place in the set. */
export class Member {
  isPolled = false;
  wasActive = false;
  /** How often it has rung since the thread last slept, which was its `sleep`th time. */
  rings = 0;
  sleep = 0;

  constructor(
    readonly link: PeerLink,
    /** Its bit in the bell. */
    readonly index: number,
  ) {}
}

function without(members: Member[], member: Member): Member[] {
  return members.filter((other) => other !== member);
}

/**
 * The links of one thread. Those that are busy are polled, which costs their peers nothing. The others ring the bell,
 * which costs this thread nothing until they do.
 */
export class PeerSet {
  size = 0;
  /** The shared segment of the bell, while there are links. */
  bellSegment = 0;
  /** Whether peers wake this thread by their sockets. */
  isAsleep = true;
  private bell: Bell | undefined = undefined;
  private sleeps = 0;
  private wakePending = false;
  private members: (Member | undefined)[] = [];
  private freeIndexes: number[] = [];
  // These lists are replaced, not changed, since a link may come or go while they are being walked.
  private polled: Member[] = [];
  private withoutBell: Member[] = [];

  /** `onAwake` has to see to it that `sleep` is called before the event loop waits. */
  constructor(private readonly onAwake: () => void) {}

  add(link: PeerLink): Member {
    if (this.size === MAX_LINKS)
      throw new VerbsError('ENOMEM', `this thread has ${MAX_LINKS} peers on this host`);
    this.bell ??= this.makeBell();
    const member = new Member(link, this.freeIndexes.pop() ?? this.members.length);
    this.members[member.index] = member;
    this.pollWhileNeeded(member);
    this.size++;
    return member;
  }

  remove(member: Member): void {
    this.members[member.index] = undefined;
    this.freeIndexes.push(member.index);
    this.polled = without(this.polled, member);
    this.withoutBell = without(this.withoutBell, member);
    if (--this.size > 0 || this.bell === undefined) return;
    native.discard(this.bell.buffer);
    this.bell = undefined;
    this.members = [];
    this.freeIndexes = [];
  }

  /** For a thread that is at work: a link that keeps ringing is polled from now on. */
  poll(demand: Demand | undefined): void {
    const { polled } = this;
    for (let index = 0; index < polled.length; index++) {
      const member = polled[index];
      if (member.link.progress(demand)) member.wasActive = true;
    }
    if (this.withoutBell.length !== 0 || this.bell?.hasRung === true) this.serveUnpolled(this.pollRung);
  }

  /** For a thread that has been woken, and may have nothing more to come. */
  serveOnce(): void {
    this.wakePending = false;
    for (const { link } of this.polled) link.progress(undefined);
    this.serveUnpolled(this.serveRung);
  }

  /** The caller is about to read the sockets, and will then call `serveOnce`. */
  onWake(): void {
    this.wakePending = true;
  }

  /** A verbs call may read a peer's wake-up from its socket, and then the event loop never sees it. */
  noteWake(): void {
    if (!this.wakePending) afterCall(() => this.wakePending && this.serveOnce());
    this.wakePending = true;
  }

  /** Polls a link until it has been idle for a while, or the thread sleeps. It is then looked at once more. */
  startPolling(member: Member): void {
    member.wasActive = true;
    if (member.isPolled || this.members[member.index] !== member) return;
    member.isPolled = true;
    member.link.showPolled(true);
    this.polled = [...this.polled, member];
    this.stayAwake();
  }

  /** Has each poll look at a link for as long as it `needsPolling`. */
  pollWhileNeeded(member: Member): void {
    if (!this.withoutBell.includes(member)) this.withoutBell = [...this.withoutBell, member];
  }

  stayAwake(): void {
    if (!this.isAsleep) return;
    this.bell?.showAsleep((this.isAsleep = false));
    this.onAwake();
  }

  /** Stops polling the links that have had nothing since the last call. */
  parkIdle(): void {
    const idle = this.polled.filter(({ wasActive }) => !wasActive);
    for (const member of this.polled) member.wasActive = false;
    this.park(idle);
  }

  sleep(): void {
    if (this.isAsleep) return;
    this.isAsleep = true;
    this.sleeps = (this.sleeps + 1) & 0x3fffffff;
    this.bell?.showAsleep(true);
    this.park(this.polled);
    this.serveOnce();
  }

  private park(members: Member[]): void {
    if (members.length === 0) return;
    for (const member of members) member.link.showPolled((member.isPolled = false));
    this.polled = this.polled.filter(({ isPolled }) => isPolled);
    // A peer has either seen that, or has published what we find now.
    barrier();
    for (const { link } of members) link.progress(undefined);
  }

  private serveUnpolled(onRung: (index: number) => void): void {
    const { withoutBell } = this;
    for (let index = 0; index < withoutBell.length; index++) {
      const member = withoutBell[index];
      if (!member.link.needsPolling) this.withoutBell = without(this.withoutBell, member);
      member.link.progress(undefined);
    }
    if (this.bell?.hasRung) this.bell.answer(this.members.length, onRung);
  }

  private readonly serveRung = (index: number): void => {
    const link = this.members[index]?.link;
    link?.answerBell();
    link?.progress(undefined);
  };

  private readonly pollRung = (index: number): void => {
    const member = this.members[index];
    if (member === undefined) return;
    member.rings = member.sleep === this.sleeps ? Math.min(member.rings + 1, RINGS_BEFORE_POLLING) : 1;
    member.sleep = this.sleeps;
    if (member.rings === RINGS_BEFORE_POLLING && this.polled.length < MOST_POLLED) this.startPolling(member);
    this.stayAwake();
    this.serveRung(index);
  };

  private makeBell(): Bell {
    const buffer = orThrow(native.alloc(BELL_BYTES, true), 'make a link to a peer on this host');
    const { slot, segment } = pin(new Uint8Array(buffer), true);
    native.unpin(slot);
    this.bellSegment = segment;
    this.isAsleep = true;
    return new Bell(buffer);
  }
}
