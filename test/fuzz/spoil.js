// Turns sound arguments into unsound ones.
import fc from 'fast-check';
import { VerbsError } from 'soft-rdma';

/** What a spoiled getter throws. */
const PLANTED = new Error('thrown by a getter');

const NUMBERS = [
  NaN,
  Infinity,
  -Infinity,
  -1,
  -0,
  0,
  0.5,
  1,
  2,
  7,
  8,
  255,
  4097,
  2 ** 24,
  2 ** 31 - 1,
  2 ** 31,
];
const HUGE = [-(2 ** 31), 2 ** 32 - 1, 2 ** 32, 2 ** 53 - 1, 2 ** 53, 1e300, -1n, 1n, 2n ** 63n, 2n ** 64n];
const OTHERS = [undefined, null, true, '', '8', 'length', '__proto__', '::', 'ff0e::1', Symbol('junk')];

export function detach(buffer) {
  return structuredClone(buffer, { transfer: [buffer] });
}

const MAKERS = [
  ...[...NUMBERS, ...HUGE, ...OTHERS].map((value) => () => value),
  () => ({}),
  () => [],
  () => [[]],
  () => Object.create(null),
  () => () => {},
  () => Object.assign([], { length: 2 ** 32 - 1 }),
  () => ({ length: 2 ** 32, valueOf: () => 8 }),
  () => new Float64Array(3),
  () => Object.defineProperty(Buffer.alloc(8), 'byteLength', { value: 2 ** 20 }),
  () => {
    const view = new DataView(new ArrayBuffer(8));
    detach(view.buffer);
    return view;
  },
  (old) => (typeof old === 'number' ? old + 1 : [old]),
  (old) => (typeof old === 'number' ? old - 1 : { old }),
  (old) => (typeof old === 'number' ? old + 2 ** 32 : old),
  (old) => (Number.isInteger(old) ? BigInt(old) : old),
];

/** `where` picks a place in the arguments, `what` the value or the mischief, and `read` the read that sets it off. */
export const spoilers = fc.array(
  fc.record({
    how: fc.constantFrom('junk', 'junk', 'object', 'mischief', 'mischief', 'fickle', 'throw', 'truncate'),
    where: fc.noBias(fc.nat()),
    what: fc.noBias(fc.nat()),
    read: fc.constantFrom(1, 1, 2),
  }),
  { maxLength: 2 },
);

export const nth = (list, number) => list[number % list.length];

function placesIn(holder) {
  return Object.entries(holder).flatMap(([key, value]) => {
    const plain = Array.isArray(value) || value?.constructor === Object;
    return [[holder, key, value], ...(plain && key !== 'wr_id' ? placesIn(value) : [])];
  });
}

/** Changes `args` in place. `objects` may stand in for any value, and a getter may call `mischief` with a number. */
export function spoil(args, chosen, objects = [undefined], mischief = () => {}) {
  const places = placesIn(args);
  if (places.length === 0) return args;
  for (const { how, where, what, read } of chosen) {
    const [holder, key, old] = nth(places, where);
    const define = (property) =>
      Object.defineProperty(holder, key, { ...property, configurable: true, enumerable: true });
    const onRead = {
      mischief: () => (mischief(what), old),
      fickle: () => nth(MAKERS, what)(old),
      truncate() {
        for (const [, , list] of places) if (Array.isArray(list)) list.length >>= 1;
        return old;
      },
      throw() {
        throw PLANTED;
      },
    }[how];
    let reads = 0;
    if (onRead === undefined) define({ value: how === 'junk' ? nth(MAKERS, what)(old) : nth(objects, what) });
    else define({ get: () => (++reads === read ? onRead() : old) });
  }
  return args;
}

/** Throws the error on unless it is a proper refusal, or a getter's own. */
export function allowRefusal(error) {
  if (error !== PLANTED && !(error instanceof VerbsError && /^E[A-Z]+$/.test(error.code))) throw error;
}

/** The result of the call, or undefined if it is refused. */
export function attempt(call) {
  try {
    return call();
  } catch (error) {
    return allowRefusal(error);
  }
}
