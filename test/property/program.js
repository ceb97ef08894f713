// A random program for a pair of RC queue pairs, whose outcome the rules fix whatever the route and its faults.
// It goes in rounds. In each, both sides post a list, and all of it completes before the next round.
import { Mtu } from 'soft-rdma';
import { Dice } from './dice.js';
import { spoilOne } from './failures.js';
import { COUNTER, fenceHazards, Requests } from './requests.js';

export const MAX_LIST = 250;
const MOST_FAULTS = 0.2;

function randomFaults(dice) {
  const share = () => dice.pick([0, MOST_FAULTS, MOST_FAULTS * dice.fraction(), 0.01]);
  const delayUs = dice.pick([1, 10, 50]);
  return { loss: share(), duplicate: share(), reorder: share(), corrupt: share(), delayUs };
}

/** `grants` holds the keys that each side has given out in earlier rounds, and is brought up to date. */
function randomLists(dice, requests, grants, nextId) {
  const retired = grants.map((own) => (dice.chance(0.3) ? own.shift() : undefined));
  const lists = [0, 1].map((side) => {
    const theirs = grants[1 - side];
    const steps = dice.some(0, 10, () => requests.next(theirs));
    const anywhere = (request) => steps.splice(dice.between(0, steps.length), 0, [request]);
    if (dice.chance(0.4)) anywhere(requests.grant(nextId()));
    if (retired[side]) anywhere(requests.revoke(retired[side].id));
    // What is cut off must be a plain transfer, which nothing later depends on.
    const list = steps
      .flat()
      .filter((request, index) => index < MAX_LIST - 10 || !(request.remote ?? request.receive));
    if (theirs.length > 0 && dice.chance(0.4))
      list.push({ ...requests.transfer('SEND_WITH_INV'), invalidates: theirs.pop().id });
    return list;
  });
  lists.forEach((list, side) => grants[side].push(...list.flatMap(({ grant }) => grant ?? [])));
  return lists;
}

export function randomProgram(seed) {
  const dice = new Dice(seed);
  const path_mtu = dice.pick([Mtu.MTU_256, Mtu.MTU_512, Mtu.MTU_1024, Mtu.MTU_1024, Mtu.MTU_4096]);
  const requests = new Requests(dice, 128 << path_mtu);
  const grants = [[], []];
  let ids = 0;
  const rounds = dice.some(1, 4, () => ({
    lists: randomLists(dice, requests, grants, () => ids++),
    /** These shares of the requests and of the receives are posted at once, and the rest after a pause. */
    promptRequests: dice.pick([1, dice.fraction()]),
    promptReceives: dice.pick([1, 1, dice.fraction()]),
    pauseUs: dice.between(0, 300),
  }));

  const last = rounds.at(-1);
  const side = dice.between(0, 1);
  const failure = dice.chance(0.5) ? spoilOne(last.lists[side], dice) : undefined;
  if (failure) {
    last.failure = { ...failure, side };
    last.lists[1 - side] = []; // how far it would get is a race
    if (failure.starves) for (const round of rounds) round.promptReceives = 1;
  }
  for (const list of rounds.flatMap(({ lists }) => lists).filter(({ length }) => length > 0)) {
    fenceHazards(list);
    list.at(-1).signaled = true;
  }

  const depth = dice.pick([1, 2, 16, 64]);
  const retries = { min_rnr_timer: dice.between(1, 8), rnr_retry: failure?.starves ? dice.between(0, 1) : 7 };
  return {
    seed,
    rounds,
    failure: last.failure,
    faults: randomFaults(dice),
    attr: { path_mtu, max_rd_atomic: depth, max_dest_rd_atomic: depth, ...retries },
    psns: [0, 1].map(() =>
      dice.pick([2 ** 24 - dice.between(1, 60), 2 ** 23 - 20, dice.between(0, 2 ** 24 - 1)]),
    ),
    usesSrq: dice.chance(0.2),
    sq_sig_all: dice.chance(0.1),
  };
}

/** How many of a side's additions to its peer's counter come before any failure. */
export function additionsBy(side, { rounds }) {
  const run = rounds.flatMap(({ lists, failure }) => lists[side].slice(0, failure?.index));
  return BigInt(run.filter(({ remote }) => remote === COUNTER).length);
}
