import { expect } from 'vitest';
import { everywhere, once, outcomes } from '../support/index.js';

const MULTICAST_QPN = 0xffffff;
const PAYLOAD_AT = 8000;
const GROUPS = ['ff0e::1:2', '239.9.8.7'];

/** A sender, a QP beside it and two on the far device. Members of a group over UDP share a port. */
function members(world, dgid) {
  const port = world.route.route === 'udp' ? { udp_port: world.near.path().udp_port } : {};
  const options = { type: 'UD', b: { host: world.openFar(port) } };
  const [{ a: sender, b: first }, { a: beside, b: second }] = [world.pair(options), world.pair(options)];
  // An address handle makes a same-host device known to this one.
  sender.pd.create_ah(first.host.path());
  const ah = sender.pd.create_ah({ dgid, ...port });
  const send = () => sender.status('SEND', { ah, remote_qpn: MULTICAST_QPN, offset: PAYLOAD_AT });
  return { sender, beside, first, second, send };
}

once('UD-6 only UD QPs attach, and only to multicast GIDs', ({ pair, near }) => {
  for (const type of ['RC', 'UC'])
    expect(() => pair({ type }).a.qp.attach_mcast(GROUPS[0])).toRefuse('EINVAL');
  const { qp } = pair({ type: 'UD' }).a;
  for (const gid of [near.device.query_gid(0), '10.0.0.1', 'nonsense'])
    expect(() => qp.attach_mcast(gid)).toRefuse('EINVAL');
  qp.attach_mcast(GROUPS[0]);
  expect(() => qp.detach_mcast(GROUPS[1])).toRefuse('EINVAL');
});

for (const group of GROUPS) {
  everywhere(`UD-7 each member of ${group} gets one copy, and the sender one completion`, async (world) => {
    const { sender, beside, first, second, send } = members(world, group);
    const everyone = [sender, beside, first, second];
    for (const side of everyone) [1, 2, 3].forEach((n) => side.receive(n));

    for (const attached of [everyone.slice(1), everyone]) {
      for (const side of attached) side.qp.attach_mcast(group);
      expect(await send()).toBe('SUCCESS');
      for (const side of attached) {
        expect(await side.received()).toMatchObject([
          { status: 'SUCCESS', byte_len: 104, src_qp: sender.qp_num },
        ]);
        expect(side.mem.read(40, 64)).toEqual(sender.mem.read(PAYLOAD_AT, 64));
      }
      for (const side of everyone) expect(await side.leftovers()).toEqual([]);
    }
  });
}

everywhere('UD-6 one detach undoes two attaches, and leaves the other members', async (world) => {
  const { first, second, send } = members(world, GROUPS[0]);
  for (const side of [first, first, second]) side.qp.attach_mcast(GROUPS[0]);
  first.qp.attach_mcast(GROUPS[1]);
  first.qp.detach_mcast(GROUPS[0]);
  expect(() => first.qp.detach_mcast(GROUPS[0])).toRefuse('EINVAL');
  for (const side of [first, second]) side.receive();
  await send();
  expect(outcomes(await second.received())).toEqual(['recv SUCCESS']);
  expect(await first.leftovers()).toEqual([]);
});

everywhere("UD-7 one member's wrong Q_Key or missing receive costs the others nothing", async (world) => {
  const { beside, first, second, send } = members(world, GROUPS[0]);
  for (const side of [beside, first, second]) side.qp.attach_mcast(GROUPS[0]);
  first.qp.modify_qp({ qkey: 5 });
  for (const side of [first, second]) side.receive();
  expect(await send()).toBe('SUCCESS');
  expect(outcomes(await second.received())).toEqual(['recv SUCCESS']);
  await Promise.all([first.host.counted('drop_qkey'), beside.host.counted('drop_no_receive')]);
  expect(await first.leftovers()).toEqual([]);
});
