import { EventFile } from '../event-file.js';

/** What an event belongs to: an id, or a multicast membership. */
export interface Subject {
  /** The program's name for it. */
  uid: bigint;
  /** How many of its events the program has fetched. Its destruction waits for as many acknowledgements. */
  reported: number;
}

export interface PendingEvent {
  subject: Subject;
  /** The id that it is queued under. */
  holder: object;
  /** Of the subject, or with a connect request of the new id. */
  handle: number;
  event: number;
  status: number;
  param: Buffer | undefined;
}

const TOKEN = Buffer.of(1);
const ANY = Buffer.alloc(0);

/** The events of one channel. Its pipe holds a byte while there are any, so that it can be polled. */
export class EventQueue {
  readonly file = new EventFile(TOKEN.length);
  private events: PendingEvent[] = [];

  push(event: PendingEvent): void {
    if (this.events.push(event) === 1) this.file.push(TOKEN);
  }

  shift(): PendingEvent | undefined {
    const event = this.events.shift();
    if (event !== undefined) this.showState();
    return event;
  }

  /** Takes out the events that match. */
  extract(matches: (event: PendingEvent) => boolean): PendingEvent[] {
    const taken = this.events.filter(matches);
    if (taken.length === 0) return taken;
    this.events = this.events.filter((event) => !matches(event));
    this.showState();
    return taken;
  }

  /** A program that waited has read the byte, and one that polled has not. */
  private showState(): void {
    this.file.withdraw(ANY);
    if (this.events.length > 0) this.file.push(TOKEN);
  }
}
