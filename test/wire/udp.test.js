// What only a real socket has: addresses, ports, and numbers that must not be guessed.
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { Mtu, open_device, QpType } from 'soft-rdma';
import { describe, expect, onTestFinished, test } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { Op, pattern, UD } from './codec.js';
import { UDP_IPV4 } from './media.js';
import { ALL_RIGHTS, script } from './script.js';

/** A loopback address that no other test has, so that port 4791 is free on it. */
const privateAddress = () => `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;

function opened(options) {
  const device = open_device(options);
  onTestFinished(() => device.close());
  return device;
}

function newQp(device) {
  const cq = device.create_cq(4);
  return device.alloc_pd().create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
}

/** How many IP sockets this process has. */
function ipSockets() {
  const tables = ['udp', 'udp6', 'tcp', 'tcp6'].map((name) => readFileSync(`/proc/self/net/${name}`, 'utf8'));
  const inodes = new Set(
    tables.flatMap((table) => table.split('\n').map((row) => row.trim().split(/\s+/)[9])),
  );
  return readdirSync('/proc/self/fd').filter((name) => {
    try {
      return inodes.has(readlinkSync(`/proc/self/fd/${name}`).match(/^socket:\[(\d+)/)?.[1] ?? '');
    } catch {
      return false; // the descriptor of the listing itself
    }
  }).length;
}

const refusal = (code, message) =>
  expect.objectContaining({ name: 'VerbsError', code, message: expect.stringMatching(message) });

describe('closed by default', () => {
  test('a device has a network socket only with an address, and only until it closes', () => {
    const before = ipSockets();
    const [a, b] = [opened(), opened()].map(newQp);
    a.connect(b.endpoint());
    expect(ipSockets()).toBe(before);
    expect(a.endpoint()).not.toHaveProperty('address');
    const networked = opened({ address: '127.0.0.1', udp_port: 0 });
    expect(ipSockets()).toBe(before + 1);
    networked.close();
    expect(ipSockets()).toBe(before);
  });

  test('a device without an address says why it cannot take the network', () => {
    const peer = newQp(opened({ address: '127.0.0.1', udp_port: 0 })).endpoint();
    expect(() => newQp(opened()).connect(peer, { route: 'udp' })).toThrow(
      refusal('EHOSTUNREACH', /opened without an address/),
    );
  });

  test('keys and first PSNs follow no pattern', () => {
    const pd = opened().alloc_pd();
    const series = {
      keys: () => pd.reg_mr(Buffer.alloc(8), ALL_RIGHTS).rkey,
      psns: () => newQp(pd.device).endpoint().psn,
    };
    for (const [name, draw] of Object.entries(series)) {
      const values = Array.from({ length: 200 }, draw);
      const steps = values.slice(1).map((value, index) => value - values[index]);
      expect(new Set(steps).size, name).toBeGreaterThan(190);
    }
  });

  test('no two processes start with the same numbers', async () => {
    const source = `import { open_device, QpType } from 'soft-rdma';
      const device = open_device(), pd = device.alloc_pd(), cq = device.create_cq(1);
      const draw = () => [pd.reg_mr(Buffer.alloc(8), 0).rkey,
        pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq }).endpoint().psn];
      console.log(JSON.stringify([...draw(), ...draw()]));`;
    const run = () => start(process.execPath, ['--input-type=module', '-e', source]);
    const [first, second] = (await succeed(run(), run())).map(({ stdout }) => JSON.parse(stdout));
    expect(first.filter((number, index) => number === second[index])).toEqual([]);
  });
});

describe('an address that cannot be used', () => {
  test.each([
    ['203.0.113.77', 'EADDRNOTAVAIL', /203\.0\.113\.77 belongs to no interface/],
    ['2001:db8:77::77', 'EADDRNOTAVAIL', /2001:db8:77::77 belongs to no interface/],
    ['0.0.0.0', 'EINVAL', /one address of this host/],
    ['::', 'EINVAL', /one address of this host/],
    ['239.1.2.3', 'EINVAL', /one address of this host/],
    ['localhost', 'EINVAL', /address is 'localhost'.*IP address/],
  ])('%s is %s', (address, code, message) => {
    expect(() => open_device({ address, udp_port: 0 })).toThrow(refusal(code, message));
  });

  test.each([
    ['udp4', '127.0.0.1'],
    ['udp6', '::1'],
  ])('a busy %s port is named, and works once it is free', async (type, address) => {
    const socket = createSocket(type);
    await once(socket.bind(0, address), 'listening');
    const udp_port = socket.address().port;
    expect(() => open_device({ address, udp_port })).toThrow(
      refusal('EADDRINUSE', `UDP port ${udp_port} on ${address} is in use.*udp_port 0`),
    );
    await once(socket.close(), 'close');
    expect(opened({ address, udp_port }).query_port().udp_port).toBe(udp_port);
  });

  test('a bad alt_address leaves no socket behind', () => {
    const before = ipSockets();
    expect(() => open_device({ address: '127.0.0.1', alt_address: '203.0.113.77', udp_port: 0 })).toThrow(
      refusal('EADDRNOTAVAIL', /203\.0\.113\.77/),
    );
    expect(ipSockets()).toBe(before);
  });

  test('an IPv4 device says that it cannot reach an IPv6 peer', () => {
    const peer = newQp(opened({ address: '::1', udp_port: 0 })).endpoint();
    const qp = newQp(opened({ address: '127.0.0.1', udp_port: 0 }));
    expect(() => qp.connect(peer, { route: 'udp' })).toThrow(refusal('EINVAL', /has no IPv6 address/));
  });
});

describe('a peer on the standard port, as Linux and NICs are', () => {
  const write = (s) => ({ opcode: Op.WRITE_ONLY, psn: 0, ...s.at(0, 8), payload: pattern(8), ackReq: true });

  test('the device is on port 4791 too, and loopback carries the largest MTU', () => {
    expect(opened({ address: privateAddress() }).query_port()).toMatchObject({
      udp_port: 4791,
      active_mtu: Mtu.MTU_4096,
    });
  });

  test('may send from any port, and is answered on 4791', async () => {
    const address = privateAddress();
    const s = await script(UDP_IPV4, { local: { address, port: 4791 } });
    expect(await s.sayFrom(await s.socket({ address, port: 0 }), write(s))).toEqual([]);
    expect(await s.heard()).toMatchObject([{ opcode: Op.ACK, psn: 0 }]);
  });

  test('PK-9: is not mistaken for another address with the same port', async () => {
    const s = await script(UDP_IPV4, { local: { address: privateAddress(), port: 4791 } });
    expect(await s.sayFrom(await s.socket({ address: privateAddress(), port: 4791 }), write(s))).toEqual([]);
    expect([await s.heard(), s.counted(), s.memory[0]]).toEqual([[], { drop_wrong_source: 1 }, 0]);
  });

  test('UD-3: the IPv4 id in a GRH is the one that the ICRC was made for', async () => {
    const s = await script(UDP_IPV4, { type: QpType.UD });
    s.receive();
    await s.say({ opcode: UD + Op.SEND_ONLY, psn: 0, qkey: 0x11111111 });
    expect(s.memory.readUInt16BE(20 + 4)).toBe(0x9088);
  });
});
