// The protocols between processes, step by step as the functions named here run them. Change them together.
// `fences` is the way without membarrier. `without` names one step to leave out, to show that it is missed.
import { atomic, either, fence, gone, load, membarrier, store, until } from './explore.js';

function barriers({ fences, without }) {
  return {
    /** `barrier` */
    *rare(...others) {
      if (without !== 'barrier') yield* fences ? [fence()] : membarrier(...others);
    },
    /** `if (this.fences) fence()` */
    *busy() {
      if (fences && without !== 'fence') yield fence();
    },
  };
}

/** An owner closes a region, or gives the link up, and then uses the memory. The peer writes three times. */
export function revoking(options) {
  const { givesUp, without } = options;
  const { rare, busy } = barriers(options);

  /** `Domain.unshare` or `HostLink.lose`, and `PeerVisit.wait` */
  function* owner() {
    if (givesUp) yield store('keys version', 0);
    else if (without === 'key first') yield* [store('keys version', 2), store('key', 0)];
    else yield* [store('key', 0), store('keys version', 2)];
    yield* rare('peer');
    const mark = yield load('visit');
    if (mark % 2 === 1 && without !== 'wait')
      yield until((read) => read('visit') !== mark || (without !== 'end of file' && read(gone('peer'))));
    yield store('data', 'owner');
    yield store('closed', 1);
  }

  /** `HostLink.beginVisit` and `Imports.refreshKeys` */
  function* peer() {
    let [knownVersion, key] = [0, 0];
    for (const mark of [2, 4, 6]) {
      yield store('visit', mark + 1);
      yield* busy();
      const version = yield load('keys version');
      if (version !== knownVersion) [knownVersion, key] = [version, 0];
      if (version !== 0 && (key ||= yield load('key'))) yield store('data', 'peer');
      yield store('visit', mark);
    }
  }

  return {
    threads: { owner, peer },
    memory: { key: 1, 'keys version': 1 },
    fates: { peer: 'dies' },
    check: (read) =>
      read('closed')
        ? read('data') !== 'owner' && 'the peer wrote after the close'
        : 'the close never returns',
  };
}

/** The bell and the socket of the thread 'owner', whose links are numbered from 0. */
function waking(options, peers, progress) {
  const { without } = options;
  const { rare, busy } = barriers(options);
  const links = peers.map((_, link) => link);

  /** `RingLink.wakePeer` and `ringBell` */
  function* wakePeer(link) {
    yield* busy();
    if ((yield load(`polled ${link}`)) !== 0) return;
    if (yield atomic(`rung ${link}`, () => 1)) return;
    yield atomic('bell', (bits) => bits | (1 << link));
    yield atomic('bell root', () => 1);
    if (yield load('asleep')) yield atomic('socket', () => 1);
  }

  /** `PeerSet.serveOnce`, `Bell.answer` and `HostLink.answerBell` */
  function* look() {
    if ((yield load('bell root')) === 0) return;
    yield atomic('bell root', () => 0);
    const bits = yield atomic('bell', () => 0);
    for (const link of links.filter((each) => bits & (1 << each))) {
      if (without === 'clear first') yield* progress(link);
      yield atomic(`rung ${link}`, () => 0);
      if (without !== 'clear first') yield* progress(link);
    }
  }

  /** `PeerSet.startPolling` */
  function* watch(link) {
    yield store(`polled ${link}`, 1);
    yield atomic('asleep', () => 0);
  }

  /** `PeerSet.park` */
  function* park(link) {
    yield store(`polled ${link}`, 0);
    yield* rare(...peers);
    if (without !== 'look after parking') yield* progress(link);
  }

  /** `PeerSet.sleep`, or `parkIdle` some time before it */
  function* sleep(link) {
    const parksFirst = yield either();
    if (parksFirst) yield* park(link);
    yield atomic('asleep', () => 1);
    if (!parksFirst) yield* park(link);
    if (without !== 'look before sleeping') yield* look();
  }

  /** The event loop, until a peer has died. */
  function* serve() {
    const dead = (read) => peers.findIndex((peer) => read(gone(peer)));
    for (;;) {
      yield until((read) => read('socket') || dead(read) >= 0);
      if (yield atomic('socket', () => 0)) yield* look();
      // `HostLink.endUsers`. Only the first peer ever dies.
      else return yield* progress(0);
    }
  }

  return { wakePeer, watch, sleep, serve };
}

function* takeMessages(link) {
  yield store(`taken ${link}`, yield load(`ring ${link}`));
}

/**
 * An owner polls its first link and goes to sleep, while each peer sends its count of `messages`. A peer that dies
 * loses nothing that it has published, and one that stops holds up no other.
 */
export function sleeping(options) {
  const { messages, fates } = options;
  const peers = Object.keys(messages);
  const { wakePeer, watch, sleep, serve } = waking(options, peers, takeMessages);

  function* owner() {
    yield* watch(0);
    yield* sleep(0);
    yield* serve();
  }

  const sender = (name, link) =>
    function* send() {
      for (let count = 1; count <= messages[name]; count++) {
        yield store(`ring ${link}`, count);
        yield* wakePeer(link);
        yield store(`sent ${link}`, count);
      }
    };

  const owed = (read, link) => read(`${read(gone(peers[link])) ? 'ring' : 'sent'} ${link}`);
  return {
    threads: { owner, ...Object.fromEntries(peers.map((name, link) => [name, sender(name, link)])) },
    memory: { asleep: 1 },
    fates,
    check: (read) =>
      peers.some((_, link) => read(`taken ${link}`) < owed(read, link)) && 'a message is never taken',
  };
}

function* takeRoom() {
  if (yield load('consumed')) yield* [store('resumed', 1), store('wants room', 0)];
}

/** An owner finds its ring full and goes to sleep, while the peer drains it. */
export function waitingForRoom(options) {
  const { wakePeer, watch, sleep, serve } = waking(options, ['peer'], takeRoom);

  /** `RingLink.awaitRoom` and `serveWaiting` */
  function* owner() {
    yield store('wants room', 1);
    yield* watch(0);
    yield* sleep(0);
    yield* serve();
  }

  /** `RingLink.drain` */
  function* peer() {
    yield store('consumed', 1);
    yield* barriers(options).busy();
    if (yield load('wants room')) yield* wakePeer(0);
  }

  return {
    threads: { owner, peer },
    memory: { asleep: 1 },
    fates: { peer: 'dies' },
    check: (read) => read('consumed') && !read('resumed') && 'the writer never resumes',
  };
}

/** A peer maps a region while its owner closes and frees it. */
export function mapping({ without }) {
  /** `Domain.unshare` and `Allocation::~Allocation` */
  function* owner() {
    yield store('key', 0);
    if (without !== 'barrier') yield fence();
    if ((yield load('viewed')) === 0) yield store('reused', 1);
  }

  /** `mapRemote` and `Mapping::noteLastingView` */
  function* peer() {
    if ((yield load('key')) === 0) return;
    yield store('viewed', 1);
    if (without !== 'fence') yield fence();
    if (without === 'second look' || (yield load('key'))) yield store('mapped', 1);
  }

  return {
    threads: { owner, peer },
    memory: { key: 1 },
    fates: { peer: 'dies' },
    check: (read) => read('mapped') && read('reused') && 'a view shows another allocation',
  };
}
