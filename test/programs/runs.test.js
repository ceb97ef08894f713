// What a run adds to its programs: faults, captures, other runs and hosts, explanations, and an orderly end.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { decodeCapture } from '../interop/tshark.js';
import { attempt, pair, PROJECT, succeed } from './sandbox.js';

const SERVER = 'rping -s -C 30 -S 9000 -V';
const client = (address) => `rping -c -a ${address} -C 30 -S 9000 -V -v`;
const [REQ, REP, RTU, DREQ] = [0x10, 0x13, 0x14, 0x15];
const [SEND_ONLY, WRITE_FIRST, READ_REQUEST, ACK, UD_SEND] = [4, 6, 12, 17, 100];
const opcodesIn = async (folder, file) => [
  ...(await decodeCapture(join(folder, file), 'infiniband.bth.opcode')),
];

describe.each([
  ['', ''],
  [' with process_vm refused', 'without-process-vm'],
])('rping%s', (_, launcher) => {
  const run = `${launcher} $RUN`;

  test('at 5% loss, with a capture', async () => {
    const flags = '--loss 5% --duplicate 0.02 --reorder 2% --delay 100us --seed 1 --capture run.pcap';
    const { stdout, folder } = await pair(SERVER, client('127.0.0.1'), { flags, launcher });
    expect(stdout).toContain('rdma-ping-29');
    const messages = await decodeCapture(join(folder, 'run.pcap'), 'infiniband.mad.attributeid');
    expect([...messages]).toEqual(expect.arrayContaining([REQ, REP, RTU, DREQ]));
    expect(await opcodesIn(folder, 'run.pcap')).toEqual(
      expect.arrayContaining([SEND_ONLY, WRITE_FIRST, READ_REQUEST, ACK]),
    );
    // Only a loss brings a NAK for a sequence error.
    expect(await decodeCapture(join(folder, 'run.pcap'), 'infiniband.aeth.syndrome')).toContain(0x60);
  });

  test.each([
    ['', '', '127.0.0.1'],
    ['', '--loss 2% --capture client.pcap', '127.0.0.1'],
    ['--address 127.0.0.2', '--address 127.0.0.3', '127.0.0.2'],
  ])('between a run with "%s" and one with "%s"', async (serverFlags, clientFlags, address) => {
    const script = `pair "${run} ${serverFlags} -- ${SERVER}" "${run} ${clientFlags} -- ${client(address)}"`;
    expect((await succeed(script)).stdout).toContain('rdma-ping-29');
  });

  test.each(['', '--loss 3% --capture run.pcap'])(
    'against listenQp and connectQp, with "%s"',
    async (flags) => {
      const [ours, pinger] = [`${run} --address 127.0.0.2 ${flags} --`, `node ${PROJECT}/pinger.mjs`];
      const { stdout } = await succeed(`
      ${pinger} listen 127.0.0.3 & await "ss -Hlun src 127.0.0.3 | grep -q ."
      ${ours} rping -c -a 127.0.0.3 -C 3 -V -v; wait $!
      pair "${ours} rping -s -C 3 -v" "${pinger} connect 127.0.0.3 127.0.0.2"`);
      expect(stdout).toMatch(/rdma-ping-2.*from JavaScript 2/s);
    },
  );
});

describe('two runs', () => {
  test("one's faults and capture spare the other, and so does its end", async () => {
    const { folder } = await succeed(`
      $RUN --loss 100% --capture idle.pcap -- bash -c 'touch up; exec sleep 100' & first=$!
      await "test -e up"
      $RUN -- bash -ec 'pair "${SERVER}" "${client('127.0.0.1')}"
        ibv_rc_pingpong -g 0 & sleep 0.3; kill -9 $0; await "ibv_rc_pingpong -g 0 127.0.0.1"; wait $!' $first
      test $(stat -c %s idle.pcap) = 24
      await 'test -z "$(device)"'`);
    expect(readdirSync(folder).filter((name) => name.startsWith('soft-rdma'))).toEqual([]);
  });

  test('a capture has the datagrams that come from a run without one', async () => {
    const command = 'ibv_ud_pingpong -g 0 -n 10';
    const { folder } =
      await succeed(`pair "$RUN --capture ud.pcap -- ${command}" "$RUN -- ${command} 127.0.0.1"
      test $(tshark -r ud.pcap | wc -l) = 20`);
    expect(await opcodesIn(folder, 'ud.pcap')).toEqual([UD_SEND]);
  });

  test('without --address no network socket is opened, and another host is out of reach', async () => {
    const { stdout, stderr } = await succeed(`$RUN -- sh -c 'ss -Hantu; ! rping -c -a 198.18.0.2 -C 1'`);
    expect(stdout).toBe('');
    expect(stderr).toContain('198.18.0.2 is not an address of this host; give --address');
  });
});

describe('a program', () => {
  test.each(['bad_memory', 'queues', 'descriptors', 'exec', 'threads', 'wide_iova'])('%s', (name) =>
    succeed(`$RUN -- scenario ${name}; without-process-vm $RUN --capture all.pcap -- scenario ${name}`),
  );

  test('that is killed leaves its peer an error, and the device as it was', async () => {
    const { stdout } = await succeed(`$RUN --quiet -- bash -ec 'for round in 1 2 3 4; do
        scenario kills 100; sleep 0.2; pid=$(device)
        echo $(ls /proc/$pid/fd | wc -l) $(awk "/^VmRSS/ { print \\$2 }" /proc/$pid/status)
      done'`);
    const [, second, , last] = stdout
      .trim()
      .split('\n')
      .map((line) => line.split(' ').map(Number));
    expect(last[0]).toBe(second[0]);
    // The heap may grow by a step. One victim's region, or any of its queues' sides, would add more.
    expect(last[1] - second[1]).toBeLessThan(24 * 1024);
  });

  test('that is killed is disconnected from its peer', async () => {
    const { stderr } = await succeed(`$RUN -- bash -c 'rping -s & server=$!; sleep 0.5
      stdbuf -oL rping -c -a 127.0.0.1 -v >pings & await "test -s pings"; kill -9 $!; wait $server; true'`);
    expect(stderr).toMatch(/server DISCONNECT EVENT|failed with/);
  });

  test('gets errors when the device dies, and nothing is left', async () => {
    const { stderr, folder } = await succeed(
      `$RUN -- scenario orphan >out & await "test -s out"; kill -9 $(device); wait $!`,
    );
    expect(stderr).toContain('the device has died');
    expect(readdirSync(folder)).toEqual(['out']);
  });

  test('that waits leaves the device asleep', async () => {
    const { stdout } = await succeed(`$RUN -- scenario orphan >out & await "test -s out"; sleep 1
      switches() { awk '/^voluntary/ { print $2 }' /proc/$(device)/status; }
      before=$(switches); sleep 1; echo $(($(switches) - before))`);
    expect(Number(stdout)).toBeLessThan(5);
  });
});

describe('mishaps', () => {
  test.each(['high_bits', 'failed_exec', 'closed_channel'])('%s', (name) =>
    succeed(`$RUN -- scenario ${name}`),
  );

  test('a folder that cannot be removed spares other runs', () =>
    succeed(`mkdir fixed; trap 'chmod u+w fixed' EXIT
      $RUN -- bash -ec 'TMPDIR=$PWD/fixed $RUN -- chmod a-w fixed; ibv_devinfo'`));

  test("a capture has its own run's umask, and is no pipe", async () => {
    const { stdout, stderr } = await succeed(`mkfifo pipe
      $RUN -- bash -ec 'umask 077; $RUN --capture own.pcap -- true; stat -c "%a %s" own.pcap
        ! $RUN --capture pipe -- true'`);
    expect(stdout).toBe('600 24\n');
    expect(stderr).toContain('must be a regular file');
  });

  test('a closed standard error leaves the exit status', async () => {
    const script = `set +e; $RUN -- sh -c 'scenario wrong_key; sleep 0.2; exit 5' 2>&1 | true; echo $PIPESTATUS`;
    expect((await succeed(script)).stdout).toBe('5\n');
  });

  test('inherited descriptors pass, and no others', async () => {
    const script = `sh -c 'cat <&5 >&3; ls /proc/$$/fd' 3>out 5<&0; cat out`;
    const { stdout } = await succeed(`echo piped | $RUN -- ${script}`);
    expect(stdout).toContain('piped');
    expect(stdout).toBe((await succeed(`echo piped | ${script}`)).stdout);
  });

  test('a file size limit leaves the device usable', () =>
    succeed('ulimit -f 1000000; $RUN -- scenario queues'));

  test('a program that starts after its run is told so', () =>
    succeed(`$RUN -- sh -c '(until test -e go; do sleep 0.1; done; ibv_devinfo) 2>late &'
      touch go; await "grep -q 'has ended' late"`));

  test("closing the library's socket is not blamed on fork", async () => {
    expect((await succeed('$RUN -- scenario closed_socket')).stderr).toContain('as closefrom does');
  });
});

describe('it says why', () => {
  test('a request failed, once, and not for the flushes', async () => {
    const { stderr } = await succeed('$RUN -- scenario wrong_key');
    expect(
      stderr
        .trim()
        .split('\n')
        .toSorted((a, b) => a.includes('event') - b.includes('event')),
    ).toEqual([
      expect.stringMatching(
        /^soft-rdma: scenario\[\d+\] QP \d+ .*RDMA_WRITE failed with REM_ACCESS_ERR \(10\): write with key/,
      ),
      expect.stringContaining('event QP_ACCESS_ERR'),
    ]);
    expect((await succeed('$RUN --quiet -- scenario wrong_key')).stderr).toBe('');
  });

  test('a call was refused, and cuts a flood short', async () => {
    const { stderr } = await succeed('$RUN -- scenario flood');
    expect(stderr).toMatch(/ibv_create_cq refused with EINVAL: cqe is 16777216.*\d+ more lines/s);
    expect(stderr.split('\n').length).toBeLessThan(200);
  });

  test('there is no provider', async () => {
    const asRoot = 'mount -t tmpfs none /etc/libibverbs.d';
    expect((await attempt('$RUN -- ibv_devinfo', { asRoot })).stderr).toContain('ibverbs-providers');
  });

  test('a program is static or setuid', async () => {
    expect((await succeed('$RUN -- static-program true')).stderr).toContain('linked statically');
    expect((await succeed('$RUN -- mount --version')).stderr).toContain('is setuid');
  });

  test('memory cannot be reached', async () => {
    expect((await succeed('$RUN -- scenario undumpable')).stderr).toContain('keep the process dumpable');
  });
});
