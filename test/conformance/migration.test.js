import { createSocket } from 'node:dgram';
import { once as emitted } from 'node:events';
import { DeviceCapFlags, MigState } from 'soft-rdma';
import { expect, onTestFinished } from 'vitest';
import { onNetworks, onSim, once, outcomes, range } from '../support/index.js';

const migState = ({ qp }) => MigState[qp.query_qp().path_mig_state];
const canMigrate = ({ device }) =>
  (device.query_device().device_cap_flags & DeviceCapFlags.AUTO_PATH_MIG) !== 0;
const alternate = ({ peer }) => ({ ...peer.host.path(2), sgid_index: 2 });

function rearm(side, attr) {
  side.moveTo('RTS', { alt_ah_attr: alternate(side), path_mig_state: MigState.REARM, ...attr });
}

async function exchange({ a, b }) {
  for (const side of [a, b]) {
    side.peer.receive();
    expect(await side.status('SEND')).toBe('SUCCESS');
    await side.peer.received();
  }
}

async function armed(sides, attr) {
  for (const side of [sides.a, sides.b]) rearm(side, attr);
  await exchange(sides);
  expect([migState(sides.a), migState(sides.b)]).toEqual(['ARMED', 'ARMED']);
  return sides;
}

/** Makes all that `a` sends on its primary path vanish. */
async function cutPrimary(a, { net }) {
  const primary = a.peer.host.path();
  if (net) return net.drop(({ dgid }) => dgid === primary.dgid);
  const hole = createSocket('udp4').bind(0, a.peer.device.address);
  onTestFinished(() => hole.close());
  await emitted(hole, 'listening');
  a.moveTo('SQD');
  a.qp.modify_qp({ ah_attr: { ...primary, udp_port: hole.address().port } });
  a.moveTo('RTS');
}

async function expectMigrated(sides) {
  await Promise.all([sides.a.event('PATH_MIG'), sides.b.event('PATH_MIG')]);
  await exchange(sides);
  for (const side of [sides.a, sides.b]) {
    expect(side.qp.query_qp()).toMatchObject({ path_mig_state: MigState.MIGRATED, ah_attr: alternate(side) });
    expect(side.events).toEqual(['PATH_MIG']);
  }
}

once('PM-1 a device with no address has no alternate paths', ({ pair }) => {
  const { a, b } = pair();
  expect(canMigrate(a)).toBe(false);
  expect(() => a.qp.modify_qp({ alt_ah_attr: b.host.path() })).toRefuse('EINVAL');
  expect(() => a.qp.modify_qp({ path_mig_state: MigState.MIGRATED })).toRefuse('EINVAL');
});

for (const type of ['RC', 'UC']) {
  onNetworks(
    `PM-1 PM-2 ${type} goes from REARM to ARMED once its peer has left MIGRATED`,
    async ({ pair }) => {
      const { a, b } = pair({ type });
      expect([canMigrate(a), migState(a)]).toEqual([true, 'MIGRATED']);
      expect(() => a.qp.modify_qp({ path_mig_state: MigState.REARM })).toRefuse('EINVAL');
      expect(() => rearm(a, { path_mig_state: MigState.ARMED })).toRefuse('EINVAL');
      rearm(a);
      expect(() => a.qp.modify_qp({ path_mig_state: MigState.MIGRATED })).toRefuse('EINVAL');
      await exchange({ a, b });
      expect([migState(a), migState(b)]).toEqual(['REARM', 'MIGRATED']);
      rearm(b);
      await exchange({ a, b });
      expect([migState(a), migState(b)]).toEqual(['ARMED', 'ARMED']);
      expect(() => rearm(a)).toRefuse('EINVAL');
      expect([a.events, b.events]).toEqual([[], []]);
    },
  );

  onNetworks(`PM-3 an armed ${type} QP migrates when asked, and its peer follows`, async ({ pair }) => {
    const sides = await armed(pair({ type }), { alt_pkey_index: 1, alt_timeout: 20 });
    sides.a.qp.modify_qp({ path_mig_state: MigState.MIGRATED });
    sides.a.post('RDMA_WRITE', { send_flags: 0 });
    await expectMigrated(sides);
    expect(sides.b.qp.query_qp()).toMatchObject({ pkey_index: 1, timeout: 20 });
  });
}

onSim('PM-2 packets carry MigReq only in MIGRATED', async ({ pair, net }) => {
  const { a } = pair();
  const bits = [];
  net.drop(({ from, bytes }) => from === a.device && void bits.push(bytes[1] & 0x40));
  await a.perform('RDMA_WRITE');
  rearm(a);
  await a.perform('RDMA_WRITE');
  expect(bits).toEqual([0x40, 0]);
});

onNetworks('PM-3 a QP whose retries run out migrates, and nothing is lost or doubled', async (world) => {
  const { a, b } = await armed(world.pair({ attr: { timeout: 12 } }), { alt_timeout: 18 });
  await cutPrimary(a, world);
  b.mem.store(8000, 0n);
  range(5).forEach((n) => b.receive(n, b.mem.sge(0, 64)));
  a.qp.post_send(
    range(5).flatMap(() => [a.wr('SEND'), a.wr('ATOMIC_FETCH_AND_ADD', { offset: 8000, at: 8000 })]),
  );
  expect((await a.sent(10)).map(({ status }) => status)).toEqual(Array(10).fill('SUCCESS'));
  expect(outcomes(await b.received(5))).toEqual(range(5).map((n) => `${n} SUCCESS`));
  expect(b.mem.load(8000)).toBe(5n);
  await expectMigrated({ a, b });
});

onSim('PM-3 migration restores retry_cnt, once', async ({ pair, net }) => {
  const { a, b } = await armed(pair({ attr: { timeout: 10, retry_cnt: 2 } }));
  net.partition(a.device, b.device);
  expect(await a.status('RDMA_WRITE')).toBe('RETRY_EXC_ERR');
  expect([a.events, a.device.counters().timeouts]).toEqual([['PATH_MIG'], 6]);
});
