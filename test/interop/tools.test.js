import { describe, expect, test } from 'vitest';
import { softRdma, succeed } from '../cli/program.js';
import { inGuest, IPV4, IPV6, listensInGuest, losePackets } from './guest.js';

const ROLES = ['client', 'server'];

let nextPort = 18515;

/** Runs our command against the guest's, and gives what each printed. Their TCP is IPv4 only. */
async function play(role, ours, theirs) {
  const port = nextPort++;
  if (role === 'server') {
    const server = softRdma(...ours, '-p', port, ...(ours[0] === 'perf' ? ['--listen'] : []));
    await server.says(/Waiting for a client/);
    const [our, their] = await succeed(server, inGuest(...theirs, '-p', port, IPV4.host));
    return { ours: our.stdout, theirs: their.output };
  }
  const server = inGuest(...theirs, '-p', port);
  await listensInGuest(port, server);
  const [our, their] = await succeed(softRdma(...ours, '-p', port, IPV4.guest), server);
  return { ours: our.stdout, theirs: their.output };
}

describe.each(ROLES)('pingpong as the %s', (role) => {
  test.each([
    ['rc', '', 4096, IPV4],
    ['uc', '', 4096, IPV4],
    ['ud', '', 1024, IPV4],
    ['rc', '-s 9001 -m 2048 -r 3 -l 1 -e -d rxe0 -i 1', 9001, IPV6],
    ['ud', '-s 4096 -e', 4096, IPV6],
  ])('ibv_%s_pingpong %s', async (type, flags, size, family) => {
    const shared = `-c -n 30 -g ${family.gidIndex} ${flags}`.trim().split(' ');
    const address = family === IPV6 ? ['--address', family.host] : [];
    const said = await play(
      role,
      ['pingpong', type, ...shared, ...address],
      [`ibv_${type}_pingpong`, ...shared],
    );
    for (const output of Object.values(said)) expect(output).toContain(`\n${size * 2 * 30} bytes in `);
    expect(said.theirs).not.toContain('invalid data');
  });
});

/** Gives our rows, and perftest's as the numbers on each line. */
async function perftest(role, program, flags, ourFlags = []) {
  const [, operation, measure] = program.split('_');
  // A loaded machine can stall either side for longer than perftest's usual timeout allows.
  const shared = `-x 1 -F -u 17 ${flags}`.split(' ');
  const ours = [
    'perf',
    operation,
    '--json',
    ...(measure === 'lat' ? ['--latency'] : []),
    ...shared,
    ...ourFlags,
  ];
  const said = await play(role, ours, [program, ...shared]);
  const lines = said.theirs.match(/^ \d+ +\d+ .*/gm) ?? [];
  const theirs = lines.map((line) => line.trim().split(/\s+/, 2).map(Number));
  return { ours: JSON.parse(said.ours).rows.map(({ size, iterations }) => [size, iterations]), theirs };
}

describe.each(ROLES)('perf as the %s', (role) => {
  test.each([
    ['ib_send_bw', '', 65536],
    ['ib_write_bw', '', 65536],
    ['ib_read_bw', '', 65536],
    ['ib_atomic_bw', '', 8],
    ['ib_send_lat', '', 2],
    ['ib_write_lat', '', 2],
    ['ib_read_lat', '', 2],
    ['ib_atomic_lat', '', 8],
    ['ib_send_bw', '-c UD -s 1000 -r 100', 1000],
    ['ib_write_bw', '-c UC -s 100 -t 16 -l 4 -Q 4 -I 128 -d rxe0 -i 1', 100],
    ['ib_write_lat', '-s 5000 -m 1024', 5000],
    ['ib_atomic_bw', '-A CMP_AND_SWAP -o 4', 8],
  ])('%s %s', async (program, flags, size) => {
    const { ours, theirs } = await perftest(role, program, `-n 40 ${flags}`.trim());
    // In these two tests the server's program takes no part, and learns nothing.
    const isBlind = /(read|atomic)_lat/.test(program);
    expect(ours).toEqual(isBlind && role === 'server' ? [] : [[size, 40]]);
    expect(theirs).toEqual(isBlind && role === 'client' ? [] : [[size, 40]]);
  });

  test.each(['ib_send_bw', 'ib_send_lat'])('%s -a -c UD', async (program) => {
    const { ours, theirs } = await perftest(role, program, '-a -c UD -m 256 -n 5');
    expect(ours).toEqual([2, 4, 8, 16, 32, 64, 128, 256].map((size) => [size, 5]));
    expect(theirs).toEqual(ours);
  });

  test.each(['ib_send_bw', 'ib_write_lat'])('%s -D', async (program) => {
    const rows = await perftest(role, program, '-s 512 -D 1 -f 0');
    for (const row of Object.values(rows))
      expect(row).toEqual([[512, expect.toSatisfy((count) => count > 0)]]);
  });

  test.each([
    ['ib_write_bw', '-b', 'both directions'],
    ['ib_read_bw', '-b', 'both directions'],
    ['ib_write_bw', '-q 2', 'several queue pairs'],
    ...(role === 'client' ? [['ib_send_bw', '-b', 'both directions']] : []),
  ])('%s %s is told to use soft-rdma run', async (program, flags, what) => {
    const port = nextPort++;
    const ours = ['perf', program.split('_')[1], '-n', 40, '-p', port];
    const theirs = [program, ...`-x 1 -F -n 40 -p ${port} ${flags}`.split(' ')];
    if (role === 'client') await listensInGuest(port, inGuest(...theirs));
    const side = softRdma(...ours, role === 'client' ? IPV4.guest : '--listen');
    if (role === 'server')
      await side.says(/Waiting for a client/).then(() => void inGuest(...theirs, IPV4.host));
    const { status, stdout, stderr } = await side.ended;
    expect(stderr).toMatch(new RegExp(`${what}.*soft-rdma run`));
    expect(stdout).not.toMatch(/64 KiB +40\b|65536 +40\b/);
    expect(status).toBe(1);
  });

  test('ib_write_bw over IPv6', async () => {
    const rows = await perftest(role, 'ib_write_bw', `-n 40 -x ${IPV6.gidIndex} --ipv6`, [
      '--address',
      IPV6.host,
    ]);
    expect(rows).toEqual({ ours: [[65536, 40]], theirs: [[65536, 40]] });
  });

  test.each(['ib_send_bw', 'ib_write_bw', 'ib_read_bw'])('%s with loss', async (program) => {
    const dropped = losePackets(2);
    const rows = await perftest(role, program, '-n 60 -s 16384 -m 1024 -u 16');
    expect(rows).toEqual({ ours: [[16384, 60]], theirs: [[16384, 60]] });
    const { toHost, toGuest } = dropped();
    expect(toHost + toGuest).toBeGreaterThan(0);
  });
});

test('a peer that was given no GID index is told apart from a lost one', async () => {
  const port = nextPort++;
  const server = softRdma('pingpong', '-p', port);
  await server.says(/Waiting for a client/);
  inGuest('ibv_rc_pingpong', '-p', port, IPV4.host);
  expect(await server.ended).toMatchObject({ status: 1, stderr: expect.stringContaining('(-g or -x)') });
});
