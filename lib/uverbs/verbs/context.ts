import { EventType } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import { type Ah, Mr, Mw } from '../../verbs/objects.js';
import type { AsyncEvent } from '../../verbs/device.js';
import { words } from '../abi/layout.js';
import { EventFile, EventSource } from '../event-file.js';
import type { Owner } from '../owner.js';
import { RingFile } from '../queues/ring.js';
import type { Directory } from '../queues/send-feed.js';
import { UserAh } from './user-ah.js';

const ASYNC_EVENT_BYTES = 16;

export interface Closable extends Disposable {
  /** May refuse with EBUSY. */
  close(): void;
}

type Kind<T> = abstract new (...parts: never[]) => T;

/** What one `ibv_open_device` owns. */
export class UserContext implements Directory {
  readonly rings = new RingFile();
  private asyncEvents: EventFile | undefined = undefined;
  private readonly objects = new Map<number, Closable>();
  /** By the part of their key that a bind does not change. */
  private readonly keyed = new Map<number, Mr | Mw>();

  constructor(readonly owner: Owner) {}

  get isOpen(): boolean {
    return this.asyncEvents !== undefined;
  }

  open(): EventFile {
    if (this.isOpen) throw invalid('this file has a context already');
    return (this.asyncEvents = new EventFile(ASYNC_EVENT_BYTES));
  }

  add<T extends Closable>(make: (handle: number) => T): [number, T] {
    const { doorbells } = this.owner;
    const handle = doorbells.takeHandle();
    try {
      const made = make(handle);
      this.objects.set(handle, made);
      if (made instanceof Mr || made instanceof Mw) this.keyed.set(made.rkey >>> 8, made);
      return [handle, made];
    } catch (error) {
      doorbells.returnHandle(handle);
      throw error;
    }
  }

  get<T>(handle: number, kind: Kind<T>, noun: string): T {
    const found = this.objects.get(handle);
    if (found instanceof kind) return found;
    throw invalid(`this context has no ${noun} with the handle ${handle}`);
  }

  destroy<T extends Closable>(handle: number, kind: Kind<T>, noun: string): T {
    const found = this.get(handle, kind, noun);
    found.close();
    if (found instanceof Mr || found instanceof Mw) this.keyed.delete(found.rkey >>> 8);
    this.objects.delete(handle);
    this.owner.doorbells.returnHandle(handle);
    return found;
  }

  addressHandle(handle: number, remoteQpn: number): Ah {
    return this.get(handle, UserAh, 'address handle').toward(remoteQpn);
  }

  regionWithKey(lkey: number): Mr | undefined {
    const found = this.keyed.get(lkey >>> 8);
    return found instanceof Mr && found.lkey === lkey ? found : undefined;
  }

  windowWithKey(rkey: number): Mw | undefined {
    const found = this.keyed.get(rkey >>> 8);
    return found instanceof Mw ? found : undefined;
  }

  /** Passes an object's asynchronous events on to the program, and explains those that are errors. */
  forwardEvents(element: AsyncEvent['element'], userHandle: bigint, after?: () => void): EventSource {
    const source = new EventSource(this.asyncEvents, userHandle);
    this.owner.nic.listeners.set(element, ({ event_type: type, reason }) => {
      const qpNum = 'qp_num' in element ? element.qp_num : undefined;
      if (reason !== undefined) this.owner.explain(`event ${EventType[type]}: ${reason}`, qpNum);
      source.emit(words(type, 0));
      after?.();
    });
    return source;
  }

  close(): void {
    // Newest first, so that each goes before what it depends on. Only a region can, by rereg_mr, be the older.
    for (const [handle, object] of [...this.objects].toReversed()) {
      object[Symbol.dispose]();
      this.owner.doorbells.returnHandle(handle);
    }
    this.rings.close();
  }
}
