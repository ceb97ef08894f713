// Runs a few threads in every order that a machine with store buffers allows. That is x64's memory model; on arm64
// the library uses atomics for these words, which allow no more.
//
// A thread is a generator that yields the steps below. It must depend on nothing but their results, and end or block.

/** Enters the thread's store buffer, from which it reaches memory at any later time, in order. */
export const store = (word, value) => ({ kind: 'store', word, value });
/** Sees the thread's own buffered stores. Every word starts as 0. */
export const load = (word) => ({ kind: 'load', word });
/** A locked instruction or a system call: drains the buffer, changes the word, and gives the old value. */
export const atomic = (word, change) => ({ kind: 'atomic', word, change });
export const fence = () => ({ kind: 'drain' });
/** Blocks until `holds(read)`, where `read` gives a word of memory. */
export const until = (holds) => ({ kind: 'until', holds });
/** Gives true in one run and false in another. */
export const either = () => ({ kind: 'either' });
/** The word that is 1 once a thread has died and its stores have landed, as its socket's end of file says. */
export const gone = (thread) => `${thread} is gone`;

/** Each thread passes a point at which its buffer is empty, though not all at the same moment. */
export function* membarrier(...others) {
  yield fence();
  for (const thread of others) yield { kind: 'drain', thread };
}

/** Where a thread is after some results. Generators cannot be copied, so each new point replays its results. */
class Point {
  static #count = 0;
  id = Point.#count++;
  #after = new Map();

  constructor(program, results = []) {
    Object.assign(this, { program, results });
    const thread = program();
    let next = thread.next();
    for (const result of results) next = thread.next(result);
    this.step = next.done ? undefined : next.value;
  }

  after(result) {
    if (!this.#after.has(result)) this.#after.set(result, new Point(this.program, [...this.results, result]));
    return this.#after.get(result);
  }
}

const HALTED = { id: 'halted' };
const DYING = { id: 'dying' };

function* movesOf({ memory, threads }, name, fate) {
  const { point, buffer } = threads[name];
  const read = (word) => memory[word] ?? 0;
  const move = (what, own, written) => ({
    what: `${name}: ${what}`,
    memory: written ? { ...memory, ...written } : memory,
    threads: { ...threads, [name]: { point, buffer, ...own } },
  });
  const give = (what, result, written) => move(what, { point: point.after(result) }, written);

  if (buffer.length > 0) {
    const [[word, value], ...rest] = buffer;
    yield move(`${word} = ${value} lands`, { buffer: rest }, { [word]: value });
  } else if (point === DYING) yield move('is gone', { point: HALTED }, { [gone(name)]: 1 });
  const { step } = point;
  if (step === undefined) return;
  if (fate) yield { ...move(fate, { point: fate === 'dies' ? DYING : HALTED }), isFate: true };

  const { kind, word, value } = step;
  if (kind === 'store') {
    yield move(`stores ${word} = ${value}`, { point: point.after(), buffer: [...buffer, [word, value]] });
  } else if (kind === 'load') {
    const seen = buffer.findLast(([stored]) => stored === word)?.[1] ?? read(word);
    yield give(`loads ${word} = ${seen}`, seen);
  } else if (kind === 'either') {
    for (const choice of [false, true]) yield give(`chooses ${choice}`, choice);
  } else if (kind === 'until') {
    if (step.holds(read)) yield give('goes on');
  } else if (threads[step.thread ?? name].buffer.length === 0) {
    if (kind === 'drain') yield give(`sees ${step.thread ?? name} drained`);
    else yield give(`changes ${word} from ${read(word)}`, read(word), { [word]: step.change(read(word)) });
  }
}

function keyOf({ memory, threads }) {
  const words = Object.entries(memory).filter(([, value]) => value !== 0);
  const places = Object.values(threads).map(({ point, buffer }) => `${point.id} ${buffer}`);
  return `${words.map(String).toSorted()}|${places.join('|')}`;
}

/**
 * `fates` names the threads that may, before any step, die or stop for good. `check(read)` sees each state in which
 * nothing more happens, and returns what is wrong with it. Gives the first fault and the steps to it, if there is one.
 */
export function explore({ threads, memory = {}, fates = {}, check }) {
  const start = Object.entries(threads).map(([name, program]) => [
    name,
    { point: new Point(program), buffer: [] },
  ]);
  const pending = [{ memory, threads: Object.fromEntries(start) }];
  const seen = new Set();
  for (let state; (state = pending.pop());) {
    const moves = Object.keys(threads).flatMap((name) => [...movesOf(state, name, fates[name])]);
    const words = state.memory;
    const fault = moves.every(({ isFate }) => isFate) && check((word) => words[word] ?? 0);
    if (fault) {
      const steps = [];
      for (let at = state; at.before; at = at.before) steps.unshift(at.what);
      return { fault, steps };
    }
    for (const move of moves) {
      const key = keyOf(move);
      if (seen.has(key)) continue;
      seen.add(key);
      pending.push({ ...move, before: state });
    }
  }
  return undefined;
}
