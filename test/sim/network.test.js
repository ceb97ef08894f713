import { readFile } from 'node:fs/promises';
import { open_device, QpType, WcStatus } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { describe, expect, onTestFinished, test } from 'vitest';
import { decode, encode, Op, pattern } from '../wire/codec.js';
import { connect, network, pair } from './pair.js';

const { SUCCESS, RETRY_EXC_ERR } = WcStatus;
const statuses = (end) => end.cq.poll_cq().map(({ status }) => status);
const refusal = (code, message) =>
  expect.objectContaining({ name: 'VerbsError', code, message: expect.stringMatching(message) });

test('a transfer survives every kind of fault, a partition and lost ACKs', async () => {
  const { net, a, b } = pair({ loss: 0.05, duplicate: 0.01, reorder: 0.02, corrupt: 0.01, delayUs: 50 });
  pattern(1 << 16).copy(a.mr.buffer);
  net.advance(1000);
  expect([net.nowUs, a.qp.route]).toEqual([1000, 'sim']);
  const wc = await net.run(
    async () => {
      const cut = net.partition(a.device, b.device);
      a.write(1 << 16);
      await net.sleep(5000);
      expect(b.device.counters().port_rcv_packets).toBe(0);
      cut.close();
      const acks = new Set();
      net.drop(({ opcode, psn }) => opcode === 0x11 && !acks.has(psn) && acks.add(psn));
      return a.cq.next();
    },
    { limitUs: 60e6 },
  );
  expect(wc.status).toBe(SUCCESS);
  expect(b.mr.buffer.equals(a.mr.buffer)).toBe(true);
});

describe('time', () => {
  test('nothing moves until the clock does, and a packet takes delayUs each way', () => {
    const { net, a, b } = pair({ delayUs: 50 });
    a.mr.buffer[0] = 1;
    a.write();
    net.advance(49);
    expect(b.mr.buffer[0]).toBe(0);
    net.advance(1);
    expect(b.mr.buffer[0]).toBe(1);
    net.advance(49);
    expect(statuses(a)).toEqual([]);
    net.advance(1);
    expect(statuses(a)).toEqual([SUCCESS]);
  });

  test('with no delay a transfer takes no time', async () => {
    const { net, a } = pair({ delayUs: 0 });
    a.write(1 << 16);
    expect([(await net.run(() => a.cq.next())).status, net.nowUs]).toEqual([SUCCESS, 0]);
  });

  test('sleepers wake in order, each at its own time', async () => {
    const net = network();
    const woken = [];
    const sleep = (name, us) => net.sleep(us).then(() => woken.push(`${name} ${net.nowUs}`));
    await net.run(() => Promise.all([sleep('a', 300e6), sleep('b', 0.5), sleep('c', 0), sleep('d', 0.5)]));
    expect(woken).toEqual(['c 0', 'b 0.5', 'd 0.5', 'a 300000000']);
  });

  test('advance wakes a sleeper too', async () => {
    const net = network();
    const slept = net.sleep(10);
    net.advance(10);
    await expect(slept).resolves.toBeUndefined();
  });

  test('two networks keep their own time and traffic, although their addresses are alike', () => {
    const [one, two] = [pair(), pair()];
    one.a.write();
    two.net.advance(1000);
    expect([one.net.nowUs, statuses(one.a), two.b.device.counters().port_rcv_packets]).toEqual([0, [], 0]);
  });
});

describe('run', () => {
  test('gives what the function returns or throws, and stops the clock there', async () => {
    const { net, a } = pair();
    void net.sleep(1e6);
    a.write();
    expect(await net.run(() => 5)).toBe(5);
    await expect(net.run(() => Promise.reject(new Error('mine')))).rejects.toThrow('mine');
    expect(net.nowUs).toBe(0);
    await net.run(() => a.cq.next());
    expect(net.nowUs).toBe(20);
  });

  test('throws at its limit, naming the seed, and the network can go on', async () => {
    const net = network({ seed: 4711 });
    const slept = net.sleep(2000);
    await expect(net.run(() => slept, { limitUs: 1000 })).rejects.toEqual(
      refusal('ETIMEDOUT', /1000 µs.*seed 4711/),
    );
    expect(net.nowUs).toBe(1000);
    await net.run(() => slept, { limitUs: 1000 });
    expect(net.nowUs).toBe(2000);
  });

  test('the limit ends an endless RNR wait', async () => {
    const { net, a } = pair();
    a.qp.post_send({ opcode: 2 });
    await expect(net.run(() => a.cq.next(), { limitUs: 1e6 })).rejects.toEqual(
      refusal('ETIMEDOUT', /seed 7/),
    );
  });

  test('finds a deadlock, naming the seed', async () => {
    const { net, a, b } = pair({ seed: 99 });
    a.write();
    await expect(net.run(() => b.cq.next())).rejects.toEqual(refusal('EDEADLK', /deadlock.*seed 99/));
  });

  test('lets the function wait for real I/O', async () => {
    const { net, a } = pair();
    const wc = await net.run(async () => {
      await readFile(new URL(import.meta.url));
      a.write();
      return a.cq.next();
    });
    expect([wc.status, net.nowUs]).toEqual([SUCCESS, 20]);
  });

  test('gives listeners their turn before the clock moves on', async () => {
    const { net, a } = pair();
    void net.sleep(1e6);
    a.cq.req_notify_cq();
    a.write();
    expect(await net.run(() => new Promise((resolve) => a.cq.once('notify', () => resolve(net.nowUs))))).toBe(
      20,
    );
  });
});

describe('faults', () => {
  const COUNT = 4000;

  /** Sends numbered packets between raw sockets, and gives the numbers that arrive. */
  function numbersThrough(faults) {
    const net = network(faults);
    const [from, to] = [net.open_socket(), net.open_socket()];
    for (let psn = 0; psn < COUNT; psn++) from.send(to.gid, encode({ opcode: Op.ACK, destQp: 1, psn }));
    net.advance(50);
    return to.received.map((bytes) => decode(bytes).psn);
  }

  test('by default there are none', () => {
    expect(numbersThrough()).toEqual([...Array(COUNT).keys()]);
  });

  test.each([
    ['loss', 0.9],
    ['corrupt', 0.9],
    ['duplicate', 1.1],
  ])('%s happens as often as asked, and keeps the order', (fault, share) => {
    const numbers = numbersThrough({ [fault]: 0.1 });
    expect(Math.abs(numbers.length / COUNT - share)).toBeLessThan(0.02);
    expect(numbers).toEqual(numbers.toSorted((x, y) => x - y));
  });

  test('reorder holds that share back, for at most four delays', () => {
    const numbers = numbersThrough({ reorder: 0.1 });
    const onTime = numbers.findIndex((number, index) => number < numbers[index - 1]);
    expect(Math.abs(onTime / COUNT - 0.9)).toBeLessThan(0.02);
    expect(numbers).toHaveLength(COUNT);
  });

  test('the seed decides, and a random seed can be read back', () => {
    const { seed } = new Network();
    expect(numbersThrough({ seed, loss: 0.5 })).toEqual(numbersThrough({ seed, loss: 0.5 }));
    const others = [0, 1, -1, 2 ** 32, 2 ** 32 + 1].map((other) =>
      numbersThrough({ seed: other, loss: 0.5 }).join(),
    );
    expect(new Set(others).size).toBe(others.length);
  });

  test('a corrupted packet always fails its ICRC, and configure changes only what it names', () => {
    const { net, a, b } = pair({ delayUs: 100 }, { type: QpType.UC });
    net.configure({ corrupt: 1 });
    for (let sent = 0; sent < COUNT; sent++) a.write();
    net.advance(99);
    expect(b.device.counters().drop_bad_icrc).toBe(0);
    net.advance(1);
    expect(b.device.counters()).toMatchObject({ drop_bad_icrc: COUNT, port_rcv_packets: 0 });
  });
});

describe('partition', () => {
  test('cuts both directions between its two devices, and no others', () => {
    const { net, a, b } = pair();
    const [toThird] = connect([a.device, net.open_device()]);
    net.partition(b.device, a.device);
    for (const end of [a, b, toThird]) end.write();
    net.advance(8e6);
    expect([a, b, toThird].map(statuses)).toEqual([[], [], [SUCCESS]]);
    net.advance(1e6);
    expect([a, b].map(statuses)).toEqual([[RETRY_EXC_ERR], [RETRY_EXC_ERR]]);
  });

  test('lasts until each of its rules is closed', () => {
    const { net, a, b } = pair();
    const [first, second] = [0, 1].map(() => net.partition(a.device, b.device));
    a.write();
    first.close();
    first.close();
    net.advance(2e6);
    expect(statuses(a)).toEqual([]);
    second[Symbol.dispose]();
    net.advance(2e6);
    expect(statuses(a)).toEqual([SUCCESS]);
  });
});

describe('drop', () => {
  test('a rule sees each packet, also those that another drops, and cannot change it', () => {
    const { net, a, b } = pair();
    const { psn } = a.qp.endpoint();
    const seen = [];
    net.drop(({ opcode, resend, bytes }) => bytes.fill(0) && opcode === Op.WRITE_ONLY && !resend);
    net.drop((packet) => void seen.push(packet));
    a.write(4);
    net.advance(1e6);
    const ends = (from, to) => ({
      sgid: from.device.query_gid(1),
      dgid: to.device.query_gid(1),
      dest_qp: to.qp.qp_num,
      psn,
    });
    expect(seen).toMatchObject([
      { ...ends(a, b), opcode: Op.WRITE_ONLY, resend: false },
      { ...ends(a, b), opcode: Op.WRITE_ONLY, resend: true },
      { ...ends(b, a), opcode: Op.ACK, resend: false },
    ]);
    expect([seen[0].from === a.device, seen[0].to === b.device]).toEqual([true, true]);
    expect(decode(seen[0].bytes)).toMatchObject({ rkey: b.mr.rkey, length: 4 });
    expect(statuses(a)).toEqual([SUCCESS]);
  });

  test('dropping only what is no resend lets a request through in the end, ACKs included', () => {
    const { net, a } = pair();
    net.drop(({ resend, opcode }) => !resend && opcode === 0x11);
    a.write();
    net.advance(60e6);
    expect(statuses(a)).toEqual([SUCCESS]);
  });

  test('a rule may make verbs calls, and close itself or a device', () => {
    const { net, a, b } = pair();
    const once = net.drop(() => {
      once.close();
      b.write();
    });
    a.write();
    net.advance(100);
    expect([a, b].map(statuses)).toEqual([[SUCCESS], [SUCCESS]]);
    net.drop(({ to }) => to.close());
    a.write(1 << 16);
    net.advance(60e6);
    expect([statuses(a), b.device.closed]).toEqual([[RETRY_EXC_ERR], true]);
  });

  test('a rule can wake the function of run, before time moves on', async () => {
    const { net, a } = pair();
    a.write();
    await net.run(() => new Promise((resolve) => net.drop(() => resolve() ?? true)));
    expect(net.nowUs).toBe(10);
  });

  test.each([
    ['throws', () => JSON.parse('{'), SyntaxError],
    ['moves the clock', (net) => net.advance(1), /cannot be moved from inside a rule/],
    ['is async', async () => false, /cannot be async/],
  ])('when a rule %s, advance or run throws, and nothing is lost', async (_, misbehave, error) => {
    const { net, a } = pair();
    const rule = net.drop(() => misbehave(net));
    a.write(1 << 16);
    expect(() => net.advance(100)).toThrow(error);
    expect(net.nowUs).toBe(0);
    await expect(net.run(() => net.sleep(100))).rejects.toThrow(error);
    await expect(net.run(() => a.write())).rejects.toThrow(error);
    rule.close();
    net.advance(100);
    expect(statuses(a)).toEqual([SUCCESS, SUCCESS]);
    expect(a.device.counters().resent_packets).toBe(0);
  });
});

describe('bad arguments', () => {
  test.each([
    [(net) => net.configure({ loss: 5 }), /loss is 5.*from 0 to 1/],
    [(net) => net.configure({ reorder: NaN }), /reorder is NaN/],
    [(net) => net.configure({ delayUs: -1 }), /delayUs is -1/],
    [(net) => net.configure({ seed: 1 }), /no key "seed"/],
    [() => new Network({ delay: 5 }), /no key "delay".*delayUs/],
    [() => new Network({ seed: 0.5 }), /seed is 0.5/],
    [() => new Network({ mtu: 1024 }), /mtu \(an Mtu\) is 1024/],
    [() => new Network(null), /options is null/],
    [(net) => net.open_device({ address: '127.0.0.1' }), /no key "address"/],
    [(net) => net.advance(Infinity), /microseconds is Infinity/],
    [(net) => net.advance('5'), /microseconds is '5'/],
    [(net) => net.sleep(-1), /microseconds is -1/],
    [(net) => net.drop(true), /the rule is true/],
    [(net) => net.run(Promise.resolve()), /program is .*a function/s],
    [(net) => net.run(() => {}, { limit: 5 }), /no key "limit"/],
    [(net) => net.partition(net.open_device(), network().open_device()), /a device of this network/],
    [(net) => net.partition(net.open_device()), /is undefined/],
    [(net) => net.open_socket().send('nowhere', Buffer.alloc(12)), /dgid is 'nowhere'/],
    [(net) => net.open_socket().send('198.18.0.1', Buffer.alloc(9000)), /length is 9000/],
  ])('%s is refused', async (call, message) => {
    await expect(async () => call(network())).rejects.toEqual(refusal('EINVAL', message));
  });

  test('a refused configure changes nothing', () => {
    const { net, a } = pair();
    expect(() => net.configure({ loss: 1, corrupt: 2 })).toThrow(/corrupt/);
    a.write();
    net.advance(20);
    expect(statuses(a)).toEqual([SUCCESS]);
  });

  test('simulated and real devices cannot be connected', () => {
    const real = open_device();
    onTestFinished(() => real.close());
    expect(() => connect([network().open_device(), real])).toThrow(refusal('EHOSTUNREACH', /no route/));
  });
});
