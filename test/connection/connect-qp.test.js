import { connectQp, listenQp } from 'soft-rdma';
import { expect, test } from 'vitest';
import { bareQp } from './impostor.js';
import { codeOf, simulate } from './support.js';

test.each([null, { path_mtu: 4096 }, { retry_cnt: 8 }, { timeuot: 1 }, { ah_attr: { sl: 16 } }])(
  'connectQp refuses the attr %j before it sends anything',
  (attr) =>
    simulate({}, async ({ near, server }) => {
      const listener = await listenQp(server);
      expect(await codeOf(connectQp(bareQp(near).qp, { ...listener.address(), attr }))).toBe('EINVAL');
      expect(near.counters().port_xmit_packets).toBe(0);
    }),
);
