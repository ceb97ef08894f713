// Random programs on RC must end on every route just as they do on the loopback engine.
//   FUZZ_RUNS=100000 npx vitest run test/property/programs -t sim
import { deepStrictEqual } from 'node:assert';
import { WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { expect, onTestFinished, test } from 'vitest';
import { fuzzTimeout } from '../fuzz/options.js';
import { RemotePlace } from '../support/remote-place.js';
import { ROUTES } from '../support/routes.js';
import { World } from '../support/world.js';
import { play } from './play.js';
import { additionsBy, randomProgram } from './program.js';
import { REGION_BYTES } from './requests.js';
import { replayable, seeds } from './seeds.js';

const STALL_MS = 30_000;
const routeNamed = (wanted) => ROUTES.find(({ name }) => name === wanted);

/** Gives the outcome, and the first device's counters. */
async function playOn(name, program, expected, place) {
  const { seed, faults } = program;
  const network = name === 'sim' ? () => new Network({ seed, ...faults }) : undefined;
  const world = new World({ ...routeNamed(name), network }, place);
  let timer;
  const stalled = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error('the program has stalled')), STALL_MS);
  });
  try {
    const outcome = await Promise.race([world.run(() => play(world, program, expected)), stalled]);
    return { outcome, counters: world.near.device.counters() };
  } finally {
    clearTimeout(timer);
    world.close();
  }
}

function checkSide({ memory, ...actual }, { memory: wanted, ...expected }, additions) {
  deepStrictEqual(actual, expected);
  deepStrictEqual(actual.counter, additions);
  if (memory.equals(wanted)) return;
  const at = memory.findIndex((byte, index) => byte !== wanted[index]);
  throw new Error(`byte ${at % REGION_BYTES} of region ${Math.floor(at / REGION_BYTES)} differs`);
}

/** Gives the counters of the run on that route. */
async function compare(name, seed, remote) {
  const program = randomProgram(seed);
  const { outcome: expected } = await playOn('self', program);
  const { outcome, counters } = await playOn(name, program, expected, remote?.place);
  for (const side of [0, 1]) checkSide(outcome[side], expected[side], additionsBy(1 - side, program));
  remote?.forget();
  return counters;
}

const BOTH_WAYS = ['loopback_messages', 'port_xmit_packets'];

test.for([
  ['sim', 160, ['duplicate_requests', 'drop_bad_icrc', 'implied_naks', 'rnr_naks_sent', 'timeouts']],
  ['self, alloc', 10, ['loopback_messages']],
  ['udp', 12, ['port_xmit_packets']],
  ['worker', 10, BOTH_WAYS],
  ['process', 10, BOTH_WAYS],
])(
  'AT-3 WR-11 PK-1 random programs end as on loopback [%s]',
  fuzzTimeout,
  async ([name, quickRuns, exercised]) => {
    const { peer } = routeNamed(name);
    const remote = peer && new RemotePlace(peer);
    onTestFinished(() => remote?.close());
    let unseen = exercised;
    let runs = 0;
    for (const seed of seeds(quickRuns)) {
      const counters = await replayable(seed, name, () => compare(name, seed, remote));
      unseen = unseen.filter((counter) => counters[counter] === 0);
      runs++;
    }
    if (runs >= quickRuns) expect(unseen).toEqual([]);
  },
);

test('the programs use every opcode, wrap their PSNs, and fail just where they mean to', async () => {
  const [opcodes, statuses] = [new Set(), new Set()];
  let wraps = 0;
  for (let seed = 1; seed <= 100; seed++) {
    const program = randomProgram(seed);
    const { outcome } = await playOn('self', program);
    for (const { opcode } of program.rounds.flatMap(({ lists }) => lists.flat())) opcodes.add(opcode);
    outcome.forEach(({ sent, psns }, side) => {
      const failed = sent.find(({ status }) => status !== 'SUCCESS');
      const earlier = program.rounds.slice(0, -1).flatMap(({ lists }) => lists[side]).length;
      const meant = program.failure?.side === side ? earlier + program.failure.index : undefined;
      expect(failed?.wr_id, `seed ${seed}`).toBe(meant);
      if (failed) statuses.add(failed.status);
      if (psns?.[0] < program.psns[side]) wraps++;
    });
  }
  expect(opcodes).toEqual(new Set(Object.values(WrOpcode).filter((name) => typeof name === 'string')));
  expect([...statuses].toSorted()).toEqual([
    'LOC_LEN_ERR',
    'LOC_PROT_ERR',
    'MW_BIND_ERR',
    'REM_ACCESS_ERR',
    'REM_INV_REQ_ERR',
    'REM_OP_ERR',
    'RNR_RETRY_EXC_ERR',
  ]);
  expect(wraps).toBeGreaterThan(10);
});
