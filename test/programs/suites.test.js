// Programs that others wrote, unmodified.
import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { ADDRESS, CONDA, DEBIAN, inRun, NO_PROCESS_VM, pair, succeed } from './sandbox.js';

const PASSED_ON_LINUX = readFileSync(new URL('passed-on-linux.txt', import.meta.url), 'utf8').match(
  /^test_.*/gm,
);

// Debian's pyverbs cannot load another rdma-core.
test.concurrent.each([DEBIAN, NO_PROCESS_VM])("rdma-core's own tests, with $name", async (setting) => {
  const command = '/usr/bin/python3 -B $PROJECT/rdma-core/tests/run_tests.py -v --dev rxe0 --gid 1';
  const { stderr } = await succeed(`$RUN --quiet -- ${command}`, setting);
  const passed = Array.from(stderr.matchAll(/^test_\w+ \(tests\.([\w.]+)\).*? \.\.\. (ok|skipped)/gms))
    .filter(([, , result]) => result === 'ok')
    .map(([, name]) => name);
  expect(PASSED_ON_LINUX.filter((name) => !passed.includes(name))).toEqual([]);
  expect(passed.filter((name) => name.startsWith('test_rdmacm.'))).toHaveLength(10);
  expect(passed.filter((name) => name.includes('rereg'))).toHaveLength(4);
  expect(passed.length).toBeGreaterThanOrEqual(100);
});

const pingpong = (type, flags = '') => {
  const command = `ibv_${type}_pingpong -g 0 -n 200 -c ${flags}`;
  return [command, `${command} 127.0.0.1`, /200 iters/];
};

/** A server, its client, and what one of them prints when all went well. */
const UTILITIES = [
  ...['rc', 'uc', 'ud', 'srq'].map((type) => pingpong(type)),
  pingpong('rc', '-e'),
  pingpong('rc', '-N -s 100000'),
  ['rping -s -C 10 -V', `rping -c -a ${ADDRESS} -C 10 -V -v`, /rdma-ping-9/],
  ['rping -s -a :: -C 3 -V', 'rping -c -a ::1 -C 3 -V -v', /rdma-ping-2/],
  ['rping -s -q -C 3 -V', 'rping -c -q -a 127.0.0.1 -C 3 -V -v', /rdma-ping-2/],
  ['ucmatose -c 8 -m', 'ucmatose -c 8 -m -t 32 -s 127.0.0.1', /return status 0/],
  ['udaddy', 'udaddy -s 127.0.0.1', /return status 0/],
  ['rdma_server', 'rdma_client -s 127.0.0.1', /rdma_client: end 0/],
  ['rdma_xserver', 'rdma_xclient -s 127.0.0.1', /end 0/],
  ['rstream -S 5000 -C 50 -I 2 -T v', 'rstream -S 5000 -C 50 -I 2 -T v -s 127.0.0.1', /custom/],
  ['riostream -S 5000 -C 50 -I 2', 'riostream -S 5000 -C 50 -I 2 -s 127.0.0.1', /custom/],
];

const PERFTESTS = ['send', 'write', 'read', 'atomic'].flatMap((op) => [`ib_${op}_bw`, `ib_${op}_lat`]);
/** perftest itself refuses the other combinations. */
const OPTIONS = {
  '': /./,
  '-R': /./,
  '-q 4': /_bw/,
  '-b': /_bw/,
  '-e': /send|read|atomic/,
  '--use-srq': /send/,
};
const PERFTEST_COMMANDS = [
  ...Object.entries(OPTIONS).flatMap(([option, takers]) =>
    PERFTESTS.filter((name) => takers.test(name)).map((name) => `${name} ${option}`),
  ),
  'ib_send_bw -c UD',
  'ib_write_bw -c UC',
];
const perftest = (command) => [`${command} -F -n 100`, `${command} -F -n 100 127.0.0.1`, /^ \d+ +\d00 +\d/m];

const ucx = (transports, work) => {
  const command = `UCX_TLS=${transports} UCX_NET_DEVICES=rxe0:1 ucx_perftest`;
  return [command, `${command} 127.0.0.1 -t ${work} -n 300 -w 10`, /Final:/];
};
const fabric = (endpoint) => {
  const command = `fi_pingpong -p verbs -e ${endpoint} -I 10 -c`;
  return [command, `${command} ${ADDRESS}`, /^1m /m];
};

const MIDDLEWARE = [
  fabric('msg'),
  fabric('rdm'),
  ucx('rc_verbs,ud_verbs', 'tag_bw -s 64'),
  ucx('rc_verbs,ud_verbs', 'tag_bw -s 1000000'),
  ucx('rc_verbs,ud_verbs', 'ucp_put_bw -s 65536'),
  ucx('ud_verbs', 'tag_bw -s 20000'),
];

describe.concurrent.each([DEBIAN, CONDA, NO_PROCESS_VM])('with $name', (setting) => {
  const printed = async (script, flags) => (await inRun(script, { ...setting, flags })).stdout;

  test('the setting is in force', async () => {
    const said = await printed(`command -v rping; grep ^Seccomp_filters /proc/$(device)/status
      LD_DEBUG=libs ib_write_bw --version 2>&1 | grep "init: .*libibverbs"`);
    const filters = (status) => Number(status.match(/Seccomp_filters:\s(\d+)/)[1]);
    expect(said.match(/\/conda\//g) ?? []).toHaveLength(setting === CONDA ? 2 : 0);
    expect(filters(said) > filters(readFileSync('/proc/self/status', 'utf8'))).toBe(
      setting === NO_PROCESS_VM,
    );
  });

  test.each(
    [...UTILITIES, ...PERFTEST_COMMANDS.map(perftest), ...MIDDLEWARE].map(([server, client, expected]) => [
      client,
      server,
      expected,
    ]),
  )('%s', async (client, server, expected) => {
    expect((await pair(server, client, setting)).stdout).toMatch(expected);
  });

  test('ibv_devices, ibv_devinfo and ibv_asyncwatch', async () => {
    const script = `ibv_devices; ibv_devinfo -v
      ibv_asyncwatch >watch & await "grep -qs async watch"; kill $!; cat watch`;
    const { stdout, stderr } = await inRun(script, setting);
    expect(stdout).toMatch(/rxe0.*PORT_ACTIVE.*127\.0\.0\.1, RoCE v2.*async event FD/s);
    expect(stderr).toBe('');
  });

  // Its threads race at the end, and a device that lets one overtake the other hangs it now and then.
  test('rping ends cleanly, time after time', () =>
    printed(
      `serve rping -s -P 2>/dev/null
      for round in $(seq 200); do rping -c -a 127.0.0.1 -C 2 -V; done; kill $!`,
      '--quiet',
    ));

  test('cmtime', async () => {
    // Debian's server never ends, and the newer program takes other options.
    const newer = `cmtime -c 50 -P 2 -b ${ADDRESS} -C ${ADDRESS}`;
    const script =
      setting === CONDA
        ? `pair "${newer} -L" "${newer}"`
        : 'serve cmtime -c 50; cmtime -c 50 -s 127.0.0.1; kill $!';
    expect(await printed(script)).toMatch(/disconnect +:? +\d/);
  });

  test('mckey', async () => {
    const said =
      await printed(`stdbuf -oL mckey -m 239.1.2.3 -b ${ADDRESS} >receiver & await "grep -qs joined receiver"
      mckey -m 239.1.2.3 -b ${ADDRESS} -s; wait $!; cat receiver`);
    expect(said.match(/return status 0/g)).toHaveLength(2);
  });

  // These two servers never end.
  test('rcopy', () =>
    printed(`head -c 3000000 /dev/urandom >from
      serve rcopy; rcopy from 127.0.0.1:$PWD/to; await "cmp -s from to"; kill $!`));

  test('udpong', async () => {
    const said = await printed(`udpong -b 127.0.0.1 & await "ss -Hlun | grep -q :7174"
      udpong -s 127.0.0.1 -C 50 -S 500 -T e; kill $!`);
    expect(said).toMatch(/custom/);
  });

  test('Open MPI sums over 4 ranks', async () => {
    const said = await printed(`mpirun -np 4 --oversubscribe --mca btl self --mca pml ucx \\
      --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self allreduce`);
    expect(said.match(/rank \d of 4 has the right sums/g)).toHaveLength(4);
  });
});
