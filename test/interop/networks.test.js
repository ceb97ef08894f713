// Connections across hosts as they are deployed: a client, a router and a server, each a network namespace. They need
// no guest, so this also runs by itself:
//   npx vitest run --config test/interop/vitest.config.js networks
import { describe, expect, onTestFinished, test } from 'vitest';
import { openNamespace } from '../../bench/harness/namespace.js';
import { succeed } from '../cli/program.js';
import { PLACES, runScript, startPeer } from '../connection/support.js';

const [CLIENT, ROUTER, SERVER] = ['192.0.2.2', '192.0.2.1', '198.51.100.2'];
const TRANSPORTS = {
  tcp: () => ({}),
  tls: () => ({ tls: PLACES.tls().tls }),
  roce: () => ({ transport: 'roce' }),
};

async function host() {
  const namespace = await openNamespace();
  onTestFinished(() => void namespace.close());
  namespace.run('ip link set lo up');
  return namespace;
}

async function hosts(mtu = 1500) {
  const [client, router, server] = await Promise.all([host(), host(), host()]);
  for (const [name, end, network] of [
    ['near', client, '192.0.2'],
    ['far', server, '198.51.100'],
  ]) {
    router.run(`ip link add ${name} mtu ${mtu} up type veth peer name eth0 mtu ${mtu} netns ${end.pid}
      ip address add ${network}.1/24 dev ${name}; echo 1 > /proc/sys/net/ipv4/ip_forward`);
    end.run(
      `ip address add ${network}.2/24 dev eth0; ip link set eth0 up; ip route add default via ${network}.1`,
    );
  }
  return { client, router, server };
}

const rule = (type, hook, text) =>
  `nft 'table ip t { chain c { type ${type} hook ${hook} priority 0; ${text}; }; }'`;
const serve = ({ launcher }, options) =>
  startPeer('process', { host: '0.0.0.0', port: 7000, ...options }, launcher);

const ECHO = `
  for (const size of [100, 5000, 300_000]) {
    await conn.send(Buffer.alloc(size, size));
    if (!Buffer.alloc(size, size).equals(await conn.recv())) throw new Error('other bytes came back');
  }`;

/** Runs `body` with `conn` on a host. It prints "done", or its error. */
function call({ launcher }, options, body = ECHO) {
  const all = { host: SERVER, port: 7000, privateData: 'echo', ...options };
  const script = `
    try {
      const conn = await connect(${JSON.stringify(all)});
      ${body}
      console.log('done');
    } catch (error) {
      console.log(error.code, error.message);
    }
    process.exit();`;
  const program = runScript(script, [], launcher);
  return Object.assign(
    program.ended.then(({ output }) => output.trim().split('\n').at(-1)),
    program,
  );
}

describe.each([
  ['masquerading', rule('nat', 'postrouting', 'oifname far masquerade'), SERVER],
  ['a forwarded address', rule('nat', 'prerouting', `ip daddr ${ROUTER} dnat to ${SERVER}`), ROUTER],
])('through %s', (_, nat, address) => {
  test.each([
    ['tcp', /^done$/],
    ['tls', /^done$/],
    ['roce', /^ECONNREFUSED .* NAT/],
  ])('%s gives %s', async (name, outcome) => {
    const { client, router, server } = await hosts();
    router.run(nat);
    await serve(server, TRANSPORTS[name]());
    expect(await call(client, { host: address, ...TRANSPORTS[name]() })).toMatch(outcome);
  });
});

describe.each(['tcp', 'tls'])('over %s, a host that vanishes is noticed in time', (name) => {
  const patience = { keepAlive: 1000, peerTimeout: 3000 };

  /** How long the caller takes to time out. The cut itself takes a while, so there are two bounds. */
  async function cutOff(router, caller) {
    const beforeMs = performance.now();
    router.run(rule('filter', 'forward', 'drop'));
    const afterMs = performance.now();
    await caller.says(/^ETIMEDOUT/m);
    return { leastMs: performance.now() - afterMs, mostMs: performance.now() - beforeMs };
  }

  test.each([
    ['in silence', ''],
    ['while we send', `setInterval(() => conn.send('more').catch(() => {}), 100);`],
    ['when we send late', `setTimeout(() => conn.send('more').catch(() => {}), 2500);`],
  ])('%s', async (_, traffic) => {
    const { client, router, server } = await hosts();
    await serve(server, TRANSPORTS[name]());
    const options = { ...TRANSPORTS[name](), ...patience, privateData: 'idle' };
    const caller = call(client, options, `console.log('connected'); ${traffic} await conn.recv();`);
    await caller.says(/connected/);
    const { leastMs, mostMs } = await cutOff(router, caller);
    expect(await caller).toMatch(/^ETIMEDOUT .*no longer answers/);
    expect(mostMs).toBeGreaterThan(2000);
    // The slack is for a loaded machine.
    expect(leastMs).toBeLessThan(4000 + 1000);
  });

  test('while its window is closed', async () => {
    const { client, router, server } = await hosts();
    const { pid } = await serve(server, TRANSPORTS[name]());
    const body = `
      await conn.send(JSON.stringify({ size: 32 << 20 }));
      const remote = JSON.parse(await conn.recv());
      process.kill(${pid}, 'SIGSTOP');
      setTimeout(() => console.log('stalled'), 1000);
      await conn.write(remote, Buffer.alloc(remote.length));`;
    const caller = call(client, { ...TRANSPORTS[name](), ...patience, privateData: 'expose' }, body);
    await caller.says(/stalled/);
    expect((await cutOff(router, caller)).leastMs).toBeLessThan(4000 + 2000);
  });
});

describe('RoCE', () => {
  const roce = TRANSPORTS.roce();

  test("takes its MTU from either side's route", async () => {
    for (const side of ['client', 'server']) {
      const all = await hosts(9001);
      all[side].run('ip route change $(ip route show default) mtu 1450');
      await serve(all.server, roce);
      expect(await call(all.client, roce)).toBe('done');
    }
  });

  test('names a narrower hop, then knows of it; pathMtu needs no such lesson', async () => {
    const { client, router, server } = await hosts(9001);
    router.run(
      'ip route replace 192.0.2.0/24 dev near mtu 1450; ip route replace 198.51.100.0/24 dev far mtu 1450',
    );
    await serve(server, roce);
    expect(await call(client, { ...roce, pathMtu: 1024 })).toBe('done');
    expect(await call(client, { ...roce, peerTimeout: 1000 })).toMatch(/^ETIMEDOUT .*EMSGSIZE.*pathMtu/);
    expect(await call(client, roce)).toBe('done');
  });

  test('outlives a stopped peer behind a firewall that rejects other ports', async () => {
    const { client, router, server } = await hosts();
    const { pid } = await serve(server, roce);
    // Only the client's first source port gets through.
    router.run(`nft 'table ip t { set first { type inet_service; flags dynamic; size 1; };
      chain c { type filter hook forward priority 0; iifname far accept; add @first { udp sport } accept; reject; }; }'`);
    process.kill(pid, 'SIGSTOP');
    const caller = call(
      client,
      { ...roce, keepAlive: 100 },
      `console.log('connected'); await new Promise((go) => setTimeout(go, 500)); ${ECHO}`,
    );
    setTimeout(() => process.kill(pid, 'SIGCONT'), 1500);
    await caller.says(/connected/);
    process.kill(pid, 'SIGSTOP');
    setTimeout(() => process.kill(pid, 'SIGCONT'), 3000);
    expect(await caller).toBe('done');
  });

  test('has a port that follows its interface', async () => {
    const { client } = await hosts();
    const script = `
      import { execSync } from 'node:child_process';
      import { once } from 'node:events';
      import { EventType, open_device, PortState } from 'soft-rdma';
      const device = open_device({ address: '${CLIENT}' });
      const alive = setInterval(() => {}, 1000);
      if (device.query_port().state === PortState.DOWN) await once(device, 'event');
      for (const state of ['down', 'up']) {
        execSync('ip link set eth0 ' + state);
        const [{ event_type, element }] = await once(device, 'event');
        console.log(EventType[event_type], PortState[device.query_port().state], element === device);
      }
      clearInterval(alive);`;
    const [{ output }] = await succeed(runScript(script, [], client.launcher));
    expect(output).toBe('PORT_ERR DOWN true\nPORT_ACTIVE ACTIVE true\n');
  });
});

describe.each(['tcp', 'roce'])('by %s', (transport) => {
  test('a link-local host is named with its zone', async () => {
    const [client, server] = await Promise.all([host(), host()]);
    // Each address is on both cables, and the listener on the second.
    for (const cable of ['br-0', 'br-1']) {
      client.run(`ip link add ${cable} type veth peer name ${cable} netns ${server.pid}`);
      for (const [index, { run }] of [client, server].entries())
        run(
          `ip link set ${cable} addrgenmode none up; ip address add fe80::${index + 1}/64 dev ${cable} nodad`,
        );
    }
    for (const cable of ['br-0', 'br-1']) {
      const { address, kill } = await serve(server, { host: `fe80::2%${cable}`, transport });
      expect(address.host).toBe(`fe80::2%${cable}`);
      expect(await call(client, address)).toBe('done');
      await kill();
    }
  });

  test('a listener on :: takes both families', async () => {
    const alone = await host();
    await serve(alone, { host: '::', transport });
    for (const address of ['127.0.0.1', '::1'])
      expect(await call(alone, { host: address, transport })).toBe('done');
  });

  test.each(['eth0:1', 'eth0extra'])('an address may have the label %s', async (label) => {
    const { client, server } = await hosts();
    server.run(`ip address add 198.51.100.7/24 dev eth0 label ${label}`);
    await serve(server, { transport });
    expect(await call(client, { host: '198.51.100.7', transport })).toBe('done');
  });

  test('a process needs no netlink', async () => {
    // As systemd's RestrictAddressFamilies does it: socket(AF_NETLINK, ...) fails with EAFNOSUPPORT on x86-64.
    const filter = `
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 3, 41), (0x20, 0, 0, 16), (0x15, 0, 1, 16), (6, 0, 0, 0x50061), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])`;
    const confine = ({ launcher }) => ({ launcher: [...launcher, 'python3', '-c', filter] });
    const { client, server } = await hosts();
    await serve(confine(server), { transport });
    expect(await call(confine(client), { transport })).toBe('done');
    const listing = `(await import('node:os')).networkInterfaces();`;
    expect(await call(confine(client), { transport }, listing)).toMatch(/^ERR_SYSTEM_ERROR/);
  });
});
