import assert from 'node:assert/strict';
import fc from 'fast-check';
import { QpState, QpType, WrOpcode } from 'soft-rdma';
import { test } from 'vitest';
import { fuzzOptions, fuzzTimeout } from './options.js';
import { inScene, ROUTES } from './scene.js';
import { requests } from './sound-calls.js';
import { attempt, spoil, spoilers } from './spoil.js';

// The devices are simulated or have no address, so none of these is ever sent to.
const address = fc.oneof(
  fc.ipV4(),
  fc.ipV4Extended(),
  fc.ipV6(),
  fc.string(),
  fc.constantFrom('::', '::1%lo', '::ffff:0:0', 'fd53:5244:7777::1'),
);
const number = fc.oneof(fc.nat(8), fc.nat(2 ** 25), fc.double());
const fields = {
  gid: address,
  address,
  qp_num: number,
  psn: number,
  qp_type: number,
  mtu: number,
  udp_port: number,
  qkey: number,
};
const changes = fc.array(
  fc.oneof(
    ...Object.entries(fields).map(([name, value]) =>
      fc.tuple(fc.constant(name), fc.oneof(value, value, fc.jsonValue())),
    ),
  ),
  { maxLength: 3 },
);
const type = fc.constantFrom(QpType.RC, QpType.UC, QpType.UD);
const attempts = fc.array(fc.tuple(type, changes, spoilers), { minLength: 1, maxLength: 20, size: 'max' });

async function tryEndpoint(scene, qp_type, changed, chosen) {
  const [qp, peer] = scene.sides.map((side) => side.createQp({ qp_type }));
  const endpoint = { ...peer.endpoint(), ...Object.fromEntries(changed) };
  const before = qp.query_qp();
  peer.connect(qp.endpoint());
  if (!attempt(() => (qp.connect(...spoil([endpoint], chosen)), true))) {
    assert.deepEqual(qp.query_qp(), before, 'a refused endpoint changed the queue pair');
    qp.connect(peer.endpoint());
  }
  assert.equal(qp.query_qp().qp_state, QpState.RTS);
  if (qp_type === QpType.UD) return;
  const [{ cq, mrs }, other] = scene.sides;
  const writes = requests(2, WrOpcode.RDMA_WRITE, 9000, mrs[0], other.mrs[0]);
  qp.post_send(writes);
  await scene.pass();
  qp.modify_qp({ qp_state: QpState.ERR });
  scene.note(cq.poll_cq());
  assert(
    writes.every((wr) => wr.wr_id.completed),
    'a request was lost',
  );
}

test('an altered endpoint gives a queue pair in RTS, or is refused and changes nothing', fuzzTimeout, () =>
  fc.assert(
    fc.asyncProperty(fc.constantFrom(...ROUTES), attempts, (route, all) =>
      inScene(route, async (scene) => {
        for (const one of all) await tryEndpoint(scene, ...one);
      }),
    ),
    fuzzOptions(20),
  ),
);
