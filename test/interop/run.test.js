// Unmodified programs under `soft-rdma run --address`, against the same programs on Linux's driver.
import { describe, expect, test } from 'vitest';
import { softRdma, succeed } from '../cli/program.js';
import { inGuest, IPV4, IPV6, listensInGuest, untilInGuest } from './guest.js';
import { captureFile, decodeCapture } from './tshark.js';

let nextPort = 7400;

/** The time limit ends a command whose run has been killed. */
const underRun = (family, flags, ...command) =>
  softRdma('run', '--address', family.host, ...flags, '--', 'timeout', 120, ...command);

describe.each([
  { name: 'over IPv4', family: IPV4, faults: [] },
  { name: 'over IPv6', family: IPV6, faults: [] },
  { name: 'at 5% loss', family: IPV4, faults: ['--loss', '5%', '--seed', 1] },
])('rping $name', ({ family, faults }) => {
  const rping = (role, address, port) => [
    'rping',
    role,
    '-a',
    address,
    '-p',
    port,
    '-S',
    9000,
    '-C',
    5,
    '-v',
    '-V',
  ];

  test('calls Linux', async () => {
    const [port, capture] = [nextPort++, captureFile()];
    const server = inGuest(...rping('-s', family.guest, port));
    await untilInGuest(`rdma resource show cm_id | grep -q 'LISTEN.*:${port}'`, server);
    const [said] = await succeed(
      underRun(family, [...faults, '--capture', capture], ...rping('-c', family.guest, port)),
    );
    expect(said.stdout).toContain('rdma-ping-4');
    expect(await decodeCapture(capture, 'infiniband.mad.attributeid')).toContain(0x13);
  });

  test('serves Linux', async () => {
    const port = nextPort++;
    const server = underRun(family, faults, 'stdbuf', '-oL', ...rping('-s', family.host, port), '-d');
    await server.says(/rdma_listen/);
    const [said] = await succeed(inGuest(...rping('-c', family.host, port)));
    expect(said.stdout).toContain('rdma-ping-4');
  });
});

test("udaddy resolves a queue pair of Linux's", async () => {
  const server = inGuest('udaddy', '-b', IPV4.guest);
  await untilInGuest(`rdma resource show cm_id | grep -q 'LISTEN.*UDP'`, server);
  await succeed(underRun(IPV4, [], 'udaddy', '-s', IPV4.guest), server);
});

test("Linux's udaddy resolves one of ours", async () => {
  const server = underRun(IPV4, [], 'stdbuf', '-oL', 'udaddy', '-b', IPV4.host);
  await server.says(/starting server/);
  await succeed(inGuest('sh', '-c', `until udaddy -s ${IPV4.host}; do sleep 0.2; done`), server);
});

test('ibv_rc_pingpong', async () => {
  const port = nextPort++;
  const command = ['ibv_rc_pingpong', '-g', 1, '-p', port, '-n', 50, '-c'];
  const server = inGuest(...command);
  await listensInGuest(port, server);
  await succeed(underRun(IPV4, [], ...command, IPV4.guest));
});
