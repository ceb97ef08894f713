// Runs a program in a `World`, and gives all that the rules fix of its outcome.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { QpState } from 'soft-rdma';
import { Dice } from './dice.js';
import { Player } from './player.js';
import { MAX_LIST } from './program.js';
import { COUNTER } from './requests.js';

/** Under light faults the ACK timeout does the resending. Under heavy ones its eight tries would run out by chance. */
const timeoutFor = ({ loss, corrupt }) => (loss + corrupt <= 0.02 ? 8 : 31);

function seat(world, { attr, psns, usesSrq, sq_sig_all, faults }) {
  const [a, b] = [world.near, world.far].map((host, side) => ({
    srq: usesSrq ? host.pd.create_srq({ max_wr: MAX_LIST, max_sge: 4 }) : undefined,
    attr: { sq_psn: psns[side], rq_psn: psns[1 - side] },
  }));
  const sides = world.pair({
    a,
    b,
    attr: { ...attr, ...(world.net && { timeout: timeoutFor(faults) }) },
    cap: { max_send_wr: MAX_LIST, max_recv_wr: MAX_LIST },
    mem: { size: 0 },
    sq_sig_all,
  });
  const kinds = [world.route.peer ? 'alloc' : world.route.memory, 'ordinary'];
  const keys = [];
  return [new Player(sides.a, a.srq, kinds, keys), new Player(sides.b, b.srq, kinds, keys)];
}

/** A responder in ERR repeats no answer, so a lost one would rightly end in E-15. Only requests get lost from here. */
function spareAnswers(net, requester, { seed, faults }) {
  const dice = new Dice(-seed);
  net.configure({ loss: 0, corrupt: 0, reorder: 0 });
  net.drop(({ from }) => from === requester.side.device && dice.chance(faults.loss));
}

function cut(items, share) {
  const count = Math.floor(items.length * share);
  return [items.slice(0, count), items.slice(count)];
}

async function playRound(world, players, { lists, promptRequests, promptReceives, pauseUs }) {
  const requests = lists.map((list) => cut(list, promptRequests));
  const receives = lists.map((list) =>
    cut(list.map(({ receive }) => receive).filter(Boolean), promptReceives),
  );
  for (const part of [0, 1]) {
    players.forEach((player, side) => player.postReceives(receives[1 - side][part]));
    players.forEach((player, side) => player.post(requests[side][part], players[1 - side]));
    if (part === 0) await (world.net?.sleep(pauseUs) ?? nextTurn());
  }
  for (const player of players) await player.finish();
  for (const player of players) player.collect();
}

function outcomeOf(player, side, { failure }) {
  const { qp_state, sq_psn, rq_psn } = player.side.qp.query_qp();
  const [own, lent] = [player.own, player.lent].map((regions) => regions.map((region) => region.read()));
  const open = failure?.side === 1 - side ? failure.unspecified : undefined;
  if (open) lent[open.region].fill(0, open.offset, open.offset + open.length);
  return {
    sent: player.sent,
    received: player.received,
    events: player.side.events,
    state: QpState[qp_state],
    psns: failure ? undefined : [sq_psn, rq_psn],
    counter: lent[COUNTER.region].readBigUInt64LE(COUNTER.offset),
    memory: Buffer.concat([...own, ...lent]),
  };
}

/** With the outcome `expected`, it waits for as many events, which a peer elsewhere reports in its own time. */
export async function play(world, program, expected) {
  const players = seat(world, program);
  for (const round of program.rounds) {
    if (world.net && round.failure?.refused) spareAnswers(world.net, players[round.failure.side], program);
    await playRound(world, players, round);
  }
  // Stray packets that are still on their way must change nothing.
  await (world.net ? world.quiet() : nextTurn());
  await world.until(() =>
    players.every((player, side) => {
      player.collect();
      const { events = [], received = [] } = expected?.[side] ?? {};
      return player.side.events.length >= events.length && player.received.length >= received.length;
    }),
  );
  return players.map((player, side) => outcomeOf(player, side, program));
}
