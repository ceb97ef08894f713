// Programs that others wrote, unmodified.
import { describe, expect, test } from 'vitest';
import { ADDRESS, NEWER, pair, PROJECT, succeed } from './sandbox.js';

const WITHOUT_PROCESS_VM = { launcher: 'without-process-vm' };

describe.each([
  ['', {}],
  [' with process_vm refused', WITHOUT_PROCESS_VM],
])("rdma-core's own tests%s", (_, { launcher = '' }) => {
  test('none fails, and those of the connection manager and of re-registration pass', async () => {
    const { stderr } = await succeed(
      `${launcher} $RUN --quiet -- /usr/bin/python3 -B ${PROJECT}/rdma-core/tests/run_tests.py -v --dev rxe0 --gid 1`,
    );
    const results = Array.from(
      stderr.matchAll(/^test_\w+ \(tests\.(\w+)\.\w+\.(\w+)\).*? \.\.\. (ok|skipped)/gms),
    );
    const passed = results.filter((result) => result[3] === 'ok').map(([, file, name]) => `${file}.${name}`);
    const count = (pattern) => passed.filter((name) => pattern.test(name)).length;
    expect(count(/^test_rdmacm\./)).toBe(10);
    expect(count(/rereg/)).toBe(4);
    // Linux's Soft-RoCE passes 87 in these files, which have no others that can pass on it.
    const files =
      /^test_(addr|atomic|cq|cq_events|cqex|device|fork|mr|pd|qp|qpex|relaxed_ordering)\.(?!.*rereg)/;
    expect(count(files)).toBeGreaterThanOrEqual(87);
  });
});

const GROUP = '239.1.2.3';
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
  [`mckey -m ${GROUP} -b ${ADDRESS}`, `sleep 2; mckey -m ${GROUP} -b ${ADDRESS} -s`, /return status 0/],
];

describe.each([
  ["Debian's rdma-core", {}],
  ["conda-forge's rdma-core", { env: { BIN: `${NEWER}/bin/` } }],
])('%s', (_, options) => {
  const own = (command) => command.replace(/^(sleep \d; )?/, '$&${BIN-}');

  test.each(UTILITIES)('%s', async (server, client, expected) => {
    expect((await pair(own(server), own(client), options)).stdout).toMatch(expected);
  });

  test('ibv_devices, ibv_devinfo and ibv_asyncwatch', async () => {
    const script = `$RUN -- bash -ec '\${BIN-}ibv_devices; \${BIN-}ibv_devinfo -v
      \${BIN-}ibv_asyncwatch >watch & await "grep -q async watch"; kill $!; cat watch'`;
    const { stdout, stderr } = await succeed(script, options);
    expect(stdout).toMatch(/rxe0.*PORT_ACTIVE.*127\.0\.0\.1, RoCE v2.*async event FD/s);
    expect(stderr).toBe('');
  });

  // Its threads race at the end, and a device that lets one overtake the other hangs it now and then.
  test('rping ends cleanly, time after time', () =>
    succeed(
      `$RUN --quiet -- bash -ec '\${BIN-}rping -s -P 2>/dev/null & await "timeout 20 \${BIN-}rping -c -a 127.0.0.1 -C 1"
        for round in $(seq 200); do \${BIN-}rping -c -a 127.0.0.1 -C 2 -V; done; kill $!'`,
      options,
    ));

  test('cmtime', async () => {
    // Debian's server never ends, and the newer program takes other options.
    const newer = `cmtime -c 50 -P 2 -b ${ADDRESS} -C ${ADDRESS}`;
    const { stdout } = await (options.env
      ? pair(own(`${newer} -L`), own(newer), options)
      : succeed(`$RUN -- bash -c 'cmtime -c 50 & sleep 1; cmtime -c 50 -s 127.0.0.1'`));
    expect(stdout).toMatch(/disconnect +:? +\d/);
  });

  // These two servers never end.
  test('rcopy', () =>
    succeed(
      `head -c 3000000 /dev/urandom >from
      $RUN -- bash -ec '\${BIN-}rcopy & await "\${BIN-}rcopy from 127.0.0.1:$PWD/to"; await "cmp -s from to"; kill $!'`,
      options,
    ));

  test('udpong', async () => {
    const script = `$RUN -- bash -ec '\${BIN-}udpong -b 127.0.0.1 & await "ss -Hlun | grep -q :7174"
      \${BIN-}udpong -s 127.0.0.1 -C 50 -S 500 -T e; kill $!'`;
    expect((await succeed(script, options)).stdout).toMatch(/custom/);
  });
});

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
const perftest = (command, options) =>
  pair(`${command} -F -n 100`, `${command} -F -n 100 127.0.0.1`, options);

describe('perftest', () => {
  const commands = Object.entries(OPTIONS).flatMap(([option, takers]) =>
    PERFTESTS.filter((name) => takers.test(name)).map((name) => `${name} ${option}`),
  );

  test.each([...commands, 'ib_send_bw -c UD', 'ib_write_bw -c UC'])('%s', async (command) => {
    expect((await perftest(command)).stdout).toMatch(/^ \d+ +\d00 +\d/m);
  });
});

const ucx = (transports, work) => {
  const command = `UCX_TLS=${transports} UCX_NET_DEVICES=rxe0:1 ucx_perftest`;
  return [command, `${command} 127.0.0.1 -t ${work} -n 300 -w 10`, /Final:/];
};
const fabric = (endpoint) => {
  const command = `fi_pingpong -p verbs -e ${endpoint} -I 10 -c`;
  return [command, `${command} ${ADDRESS}`, /^1m /m];
};

async function allreduce({ launcher = '', env }) {
  const script = `${launcher} $RUN -- mpirun -np 4 --oversubscribe --mca btl self --mca pml ucx \\
    --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self allreduce`;
  expect((await succeed(script, { env })).stdout.match(/rank \d of 4 has the right sums/g)).toHaveLength(4);
}

describe('middleware', () => {
  test.each([
    fabric('msg'),
    fabric('rdm'),
    ucx('rc_verbs,ud_verbs', 'tag_bw -s 64'),
    ucx('rc_verbs,ud_verbs', 'tag_bw -s 1000000'),
    ucx('rc_verbs,ud_verbs', 'ucp_put_bw -s 65536'),
    ucx('ud_verbs', 'tag_bw -s 20000'),
  ])('%s, then %s', async (server, client, expected) => {
    expect((await pair(server, client)).stdout).toMatch(expected);
  });

  test('Open MPI sums over 4 ranks', () => allreduce({}));
});

describe.each([
  ['with process_vm refused', WITHOUT_PROCESS_VM],
  ["on conda-forge's rdma-core", { env: { LD_LIBRARY_PATH: `${NEWER}/lib` } }],
])('%s', (_, options) => {
  test.each([UTILITIES[2], UTILITIES[6], fabric('msg'), ucx('rc_verbs,ud_verbs', 'tag_bw -s 1000000')])(
    '%s',
    async (server, client, expected) => {
      expect((await pair(server, client, options)).stdout).toMatch(expected);
    },
  );

  test.each(PERFTESTS)('%s', (name) => perftest(name, options));

  test('Open MPI', () => allreduce(options));
});
