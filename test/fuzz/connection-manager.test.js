// Real connection-manager messages are altered on their way. Each copy comes from its sender's own device, with a
// valid ICRC and the true ids, so that it gets as deep as a message can.
import fc from 'fast-check';
import { listen, QpState, QpType, SendFlags, WrOpcode } from 'soft-rdma';
import { test } from 'vitest';
import { echoAll, echoOnce, expectService, onNetwork, orVerbsError } from './connection-support.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const MANAGEMENT_QPN = 1;
const MANAGEMENT_QKEY = 0x80010000;
const MAD_OFFSET = 20;
const KIND_OFFSET = 17;

const byte = fc.oneof(fc.constantFrom(0, 1, 0x7f, 0x80, 0xff), fc.nat(255));
const edit = fc.oneof(
  { weight: 4, arbitrary: fc.tuple(fc.integer({ min: 32, max: 76 }), byte) },
  fc.tuple(fc.constant(KIND_OFFSET), fc.integer({ min: 0x10, max: 0x1a })),
  fc.tuple(fc.constantFrom(119, 24, 28), byte),
  fc.tuple(fc.nat(255), byte),
);
/** What befalls one message. */
const fate = fc.record({
  edits: fc.array(edit, { maxLength: 4 }),
  length: fc.oneof({ weight: 15, arbitrary: fc.constant(256) }, fc.nat(300)),
  dropsOriginal: fc.boolean(),
  reflected: fc.nat(7).map((draw) => draw === 7),
  delayUs: fc.constantFrom(0, 0, 15, 100, 100_000),
});

/** Returns what sends a datagram from `device` to the connection manager of `peer`. */
function forger(device, peer) {
  const [pd, cq] = [device.alloc_pd(), device.create_cq(64)];
  const qp = pd.create_qp({
    qp_type: QpType.UD,
    send_cq: cq,
    recv_cq: cq,
    cap: { max_send_wr: 64, max_inline_data: 300 },
  });
  qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qkey: MANAGEMENT_QKEY });
  qp.modify_qp({ qp_state: QpState.RTR });
  qp.modify_qp({ qp_state: QpState.RTS, sq_psn: 0 });
  const to = {
    ah: pd.create_ah({ dgid: peer.query_gid(1) }),
    remote_qpn: MANAGEMENT_QPN,
    remote_qkey: MANAGEMENT_QKEY,
  };
  return (mad) =>
    qp.post_send({ opcode: WrOpcode.SEND, send_flags: SendFlags.INLINE, sg_list: [mad], ...to });
}

test('altered messages cost at most their own connection', fuzzTimeout, async () => {
  const property = fc.asyncProperty(
    fc.array(fc.option(fate, { freq: 2 }), { minLength: 5, maxLength: 12 }),
    (fates) =>
      onNetwork(async ({ net, near, far }) => {
        const listener = await listen({ device: far, port: 1, timeout: 2000 });
        void echoAll(listener);
        const forgers = [forger(near, far), forger(far, near)];
        const forgeries = [];
        let seen = 0;
        const meddling = net.drop(({ from, dest_qp, bytes }) => {
          const isGenuine = dest_qp === MANAGEMENT_QPN && bytes.readUIntBE(17, 3) === MANAGEMENT_QPN;
          const next = isGenuine && fates[seen++];
          if (!next) return false;
          const mad = Buffer.concat([bytes.subarray(MAD_OFFSET)], next.length);
          for (const [offset, value] of next.edits) mad[offset] = value;
          const send = forgers[Number((from === far) !== next.reflected)];
          forgeries.push(net.sleep(next.delayUs).then(() => send(mad)));
          return next.dropsOriginal;
        });
        const options = { ...listener.address(), device: near, timeout: 2000 };
        await orVerbsError(echoOnce(options));
        meddling.close();
        await Promise.all(forgeries);
        await expectService(options);
      }),
  );
  await fc.assert(property, fuzzOptions(100));
});
