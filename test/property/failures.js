// The ways in which a program's last round can fail. Each spoils a request that it `fits`.
import { bytesIn, COUNTER, isFetch, REGION_BYTES } from './requests.js';

const isAtomic = ({ opcode }) => opcode.startsWith('ATOMIC');
const beyond = (piece) => ({ ...piece, offset: REGION_BYTES - piece.length + 1 });
const badly = (piece, dice) => (dice.chance(0.5) ? beyond(piece) : { ...piece, wrongKey: true });

function oneBad(pieces, dice) {
  const victim = dice.pick(pieces.filter(({ length }) => length > 0));
  return pieces.map((piece) => (piece === victim ? badly(piece, dice) : piece));
}

/** `refused` marks those that put the responder in ERR. `unspecified` is where E-18 lets earlier packets land. */
export const FAILURES = [
  {
    rule: 'E-1 or E-2',
    fits: ({ local, remote }) => bytesIn(local) > 0 && remote !== COUNTER,
    spoil: ({ local }, dice) => ({ local: oneBad(local, dice) }),
  },
  {
    rule: 'E-3',
    fits: isAtomic,
    spoil: ({ local }) => ({ local: [{ ...local[0], offset: 0, length: 4 }] }),
  },
  {
    rule: 'E-5',
    fits: () => true,
    spoil: () => ({ opcode: 'LOCAL_INV', local: [], inline: undefined, invalidates: undefined }),
  },
  {
    rule: 'E-6',
    refused: true,
    fits: ({ opcode, local }) => opcode.startsWith('SEND') && bytesIn(local) > 0,
    spoil({ local }, dice) {
      const receive = [{ region: 0, offset: 0, length: dice.between(0, bytesIn(local) - 1) }];
      return { receive, unspecified: receive[0] };
    },
  },
  {
    rule: 'E-7',
    refused: true,
    fits: ({ receive = [] }) => bytesIn(receive) > 0,
    spoil: ({ receive }, dice) => ({ receive: oneBad(receive, dice) }),
  },
  {
    rule: 'E-8 or E-9',
    refused: true,
    fits: ({ remote }) => remote?.length > 0,
    spoil: ({ remote }, dice) => ({ remote: badly(remote, dice) }),
  },
  {
    rule: 'E-11',
    refused: true,
    fits: isAtomic,
    spoil: ({ remote }, dice) => ({ remote: { ...remote, offset: dice.between(1, 7) } }),
  },
  {
    rule: 'E-14',
    starves: true,
    fits: ({ receive }) => receive !== undefined,
    spoil: ({ remote }) => ({ unspecified: remote }),
  },
];

/** Makes one request of the list fail, if one fits the way chosen. */
export function spoilOne(list, dice) {
  const { fits, spoil, ...failure } = dice.pick(FAILURES);
  const victim = dice.pick(list.filter(fits));
  if (victim === undefined) return undefined;
  const index = list.indexOf(victim);
  Object.assign(victim, spoil(victim, dice));
  if (failure.starves) for (const request of list.slice(index)) request.receive = undefined;
  // E-2 shows only with the answer, and by then later requests could have had their effect (QP-4).
  if (isFetch(victim) && index + 1 < list.length) list[index + 1].fence = true;
  return { ...failure, index, unspecified: victim.unspecified };
}
