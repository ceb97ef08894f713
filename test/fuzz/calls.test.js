import assert from 'node:assert/strict';
import fc from 'fast-check';
import { MwType, QpState, QpType, WrOpcode } from 'soft-rdma';
import { test } from 'vitest';
import { fuzzOptions, fuzzTimeout } from './options.js';
import { inScene, ROUTES } from './scene.js';
import { requests, soundCalls } from './sound-calls.js';
import { allowRefusal, attempt, nth, spoil, spoilers } from './spoil.js';

const steps = fc.array(
  fc.record({ choices: fc.noBias(fc.integer({ min: 1, max: 2 ** 31 - 2 })), spoilers }),
  { minLength: 1, maxLength: 40, size: 'max' },
);

/** Chooses from one list after another, as the seed has it. */
function picker(seed) {
  let state = seed;
  return (list) => nth(list, (state = (state * 48_271) % (2 ** 31 - 1)));
}

/** Each side's objects, by class name. */
function furnish(scene) {
  const cap = { max_send_wr: 600, max_recv_wr: 600 };
  const pairs = [QpType.RC, QpType.RC, QpType.UC, QpType.UD].map((type) => scene.pair(type, cap));
  return scene.sides.map(({ device, pd, cq, mrs }, index) => {
    for (const pair of pairs) pair[index].post_recv(requests(40, WrOpcode.SEND, 9000, mrs[0]));
    return {
      Device: [device],
      Pd: [pd],
      Cq: [cq],
      Qp: pairs.map((pair) => pair[index]),
      Mr: [...mrs, mrs[0], pd.alloc_mr(2)],
      Mw: [pd.alloc_mw(MwType.TYPE_1), pd.alloc_mw(MwType.TYPE_2)],
      Srq: [pd.create_srq({ max_wr: 400 })],
      Ah: [pd.create_ah({ dgid: pairs[0][1 - index].endpoint().gid })],
    };
  });
}

async function play(scene, program) {
  const stocks = furnish(scene);
  const failures = [];

  function watch(result) {
    if (result instanceof Promise) result.catch(allowRefusal).catch((error) => failures.push(error));
  }

  function call(pick, chosen) {
    const [own, peer] = pick([stocks, stocks.toReversed()]);
    const [target, method, ...args] = pick(soundCalls(own, peer, pick))();
    const objects = stocks.flatMap((stock) => Object.values(stock).flat());
    const mischief = [
      () => scene.memories.forEach((memory, index) => index % 3 > 0 && memory.takeAway()),
      () => pick(scene.memories.filter((_, index) => index % 3 > 0)).takeAway(),
      () => pick(objects)[Symbol.dispose](),
      () => target[Symbol.dispose]?.(),
      () => own.Mr.forEach((mr) => mr[Symbol.dispose]()),
      () => target.modify_qp?.({ qp_state: pick([QpState.RESET, QpState.ERR, QpState.SQD]) }),
      () => watch(target[method](...args)),
      () => scene.network?.advance(100),
      () => own.Cq.forEach((cq) => scene.note(cq.poll_cq())),
      () => call(pick, []),
      () => call(pick, []),
    ];
    // A call that is made again from its own getter posts each request twice.
    const mayRepeat = chosen.some(({ how, what }) => how === 'mischief' && what % mischief.length === 6);
    if (mayRepeat) for (const wr of args.flat()) delete wr?.wr_id;
    spoil(args, chosen, objects, (what) => attempt(nth(mischief, what)));
    const result = target[method](...args);
    watch(result);
    if (method === 'poll_cq') scene.note(result);
    else if (method === 'open_device') result.close();
    else own[result?.constructor.name]?.push(result);
  }

  for (const step of program) {
    attempt(() => call(picker(step.choices), step.choices % 3 === 0 ? [] : step.spoilers));
    if (step.choices % 4 === 0) await scene.pass();
    for (const { sq_free, rq_free, cap } of stocks.flatMap((stock) => stock.Qp)) {
      assert(sq_free >= 0 && sq_free <= cap.max_send_wr, `sq_free is ${sq_free}`);
      assert(rq_free >= 0 && rq_free <= cap.max_recv_wr, `rq_free is ${rq_free}`);
    }
  }
  await scene.pass();
  for (const cq of stocks.flatMap((stock) => stock.Cq)) if (!cq.closed) scene.note(cq.poll_cq());
  assert.deepEqual(failures, []);
}

test.each(ROUTES)(
  'on the %s route, a spoiled call works or is refused, and harms nothing',
  fuzzTimeout,
  (route) =>
    fc.assert(
      fc.asyncProperty(steps, (program) => inScene(route, (scene) => play(scene, program))),
      fuzzOptions(15),
    ),
);
