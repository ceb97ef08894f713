// When an RC requester sends again and when it gives up, against a scripted responder.
import { WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { Op } from './codec.js';
import { MEDIA, SIMULATOR } from './media.js';
import { ack, psnsOf, script } from './script.js';

const SEND = {};
const timeoutUs = (code) => 4.096 * 2 ** code;

async function awaitCompletion(s) {
  for (;;) {
    const [wc] = s.cq.poll_cq(1);
    if (wc !== undefined) return wc;
    await s.tick();
  }
}

describe.each(MEDIA)('timers over $name', (medium) => {
  test('RT-1, RT-2, L-17: a silent peer is given up after retry_cnt + 1 timeouts, and no sooner', async () => {
    const s = await script(medium, { attr: { timeout: 10, retry_cnt: 2 } });
    const startUs = s.nowUs();
    const sent = await s.post(SEND);
    const { status, reason } = await awaitCompletion(s);
    expect([status, reason]).toEqual([
      WcStatus.RETRY_EXC_ERR,
      expect.stringMatching(/no answer from QP 291/),
    ]);
    expect(s.nowUs() - startUs).toBeGreaterThanOrEqual(3 * timeoutUs(10));
    expect(psnsOf([...sent, ...(await s.heard())])).toEqual([0, 0, 0]);
    expect(s.counted()).toEqual({ timeouts: 3, resent_packets: 2, retry_exceeded: 1 });
  });

  test('LB-1: a packet is resent long before the ACK timeout, and that uses no retry', async () => {
    const s = await script(medium, { attr: { timeout: 31, retry_cnt: 0 } });
    await s.post(SEND);
    await s.say(ack(0));
    const sent = await s.post(SEND);
    while (sent.length < 4) sent.push(...(await s.awaitPackets()));
    expect(new Set(psnsOf(sent))).toEqual(new Set([1]));
    await s.say(ack(1));
    expect(s.completed()).toEqual(['0 SUCCESS', '1 SUCCESS']);
    const { early_resends, timeouts } = s.device.counters();
    expect([early_resends >= 3, timeouts]).toEqual([true, 0]);
  });
});

describe('timers on virtual time', () => {
  test('L-17, RT-1: timeout 0 starts no timer', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 0 } });
    await s.post(SEND);
    s.net.advance(timeoutUs(31) * 10);
    expect([await s.heard(), s.completed(), s.counted()]).toEqual([[], [], {}]);
  });

  test('L-17: retries that run out behind an answered request fail the right one', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 10, retry_cnt: 0 } });
    await s.post(SEND, SEND, SEND);
    await s.say(ack(0));
    s.net.advance(timeoutUs(10));
    expect(s.completed()).toEqual(['0 SUCCESS', '1 RETRY_EXC_ERR', '2 WR_FLUSH_ERR']);
  });

  test('RT-1: progress restarts the timer, and new requests do not', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 14, retry_cnt: 0 } });
    await s.post(SEND, SEND);
    s.net.advance(0.9 * timeoutUs(14));
    await s.say(ack(0));
    s.net.advance(0.9 * timeoutUs(14));
    await s.post(SEND);
    expect(s.completed()).toEqual(['0 SUCCESS']);
    s.net.advance(0.1 * timeoutUs(14));
    expect(s.completed()).toEqual(['1 RETRY_EXC_ERR', '2 WR_FLUSH_ERR']);
  });

  test('LB-1: early resends back off, and do not bring the failure forward', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 18, retry_cnt: 1 } });
    await s.post(SEND);
    await s.say(ack(0));
    const sentUs = [];
    s.net.drop(() => sentUs.push(s.nowUs()));
    await s.post(SEND);
    s.net.advance(sentUs[0] + 2 * timeoutUs(18) - 1 - s.nowUs());
    expect(s.completed()).toEqual(['0 SUCCESS']);
    s.net.advance(2);
    expect(s.completed()).toEqual(['1 RETRY_EXC_ERR']);
    expect(sentUs[1] - sentUs[0]).toBeLessThan(1000);
    expect(sentUs.length).toBeLessThan(20);
  });

  test('LB-1: when every first try is lost, the wait for a resend does not keep growing', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 20 } });
    await s.post(SEND);
    await s.say(ack(0));
    s.net.drop(({ opcode, resend }) => opcode === Op.SEND_ONLY && !resend);
    for (let psn = 1; psn < 30; psn++) {
      expect(await s.post(SEND)).toEqual([]);
      const startUs = s.nowUs();
      await s.awaitPackets();
      expect(s.nowUs() - startUs).toBeLessThan(1000);
      await s.say(ack(psn));
    }
  });

  test('LB-1, PK-6: nor does it while a read keeps losing its answer, and later ones come', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 20 } });
    await s.post(SEND);
    await s.say(ack(0));
    await s.post({ opcode: WrOpcode.RDMA_READ }, SEND);
    await s.say(ack(2));
    for (let round = 0; round < 30; round++) {
      const startUs = s.nowUs();
      expect(psnsOf(await s.awaitPackets())).toEqual([1, 2]);
      expect(s.nowUs() - startUs).toBeLessThan(1000);
      await s.say(ack(2));
    }
    expect(s.completed()).toEqual(['0 SUCCESS']);
  });

  test('LB-1: on a path slower than the first guess, early resends soon stop', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 20 } });
    for (let psn = 0; psn < 20; psn++) {
      if (psn === 10) s.counted();
      await s.post(SEND);
      s.net.advance(300_000);
      await s.say(ack(psn));
    }
    expect(s.counted()).toEqual({});
  });

  test('LB-1: early resends stop too when a fast path turns slow', async () => {
    const s = await script(SIMULATOR, { attr: { timeout: 20 } });
    for (let psn = 0; psn < 40; psn++) {
      if (psn === 30) s.counted();
      await s.post(SEND);
      if (psn >= 5) s.net.advance(20_000);
      await s.say(ack(psn));
    }
    expect(s.counted()).toEqual({});
  });
});
