// What a run adds to its programs: faults, captures, other runs and hosts, explanations, and an orderly end.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { decodeCapture } from '../interop/tshark.js';
import { ADDRESS, attempt, DEBIAN, inRun, NO_PROCESS_VM, pair, succeed } from './sandbox.js';

const SERVER = 'rping -s -C 30 -S 30000 -V';
const client = (address) => `rping -c -a ${address} -C 30 -S 30000 -V -v`;
const [REQ, REP, RTU, DREQ] = [0x10, 0x13, 0x14, 0x15];
const [SEND_ONLY, WRITE_FIRST, READ_REQUEST, ACK, UD_SEND] = [4, 6, 12, 17, 100];
const opcodesIn = async (folder, file) => [
  ...(await decodeCapture(join(folder, file), 'infiniband.bth.opcode')),
];

describe.each([DEBIAN, NO_PROCESS_VM])('rping, with $name', (setting) => {
  test('at 5% loss, with a capture', async () => {
    const flags = '--loss 5% --duplicate 0.02 --reorder 2% --delay 100us --seed 1 --capture run.pcap';
    const { stdout, folder } = await pair(SERVER, client('127.0.0.1'), { ...setting, flags });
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
    const script = `pair "$RUN ${serverFlags} -- ${SERVER}" "$RUN ${clientFlags} -- ${client(address)}"`;
    expect((await succeed(script, setting)).stdout).toContain('rdma-ping-29');
  });

  test.each(['', '--loss 3% --capture run.pcap'])(
    'against listenQp and connectQp, with "%s"',
    async (flags) => {
      const [ours, pinger] = [`$RUN --address 127.0.0.2 ${flags} --`, 'node $PROJECT/pinger.mjs'];
      // A lost disconnection is resent only while its run lasts.
      const script = `${pinger} listen 127.0.0.3 >said & await "grep -qs listening said"
        ${ours} bash -ec 'rping -c -a 127.0.0.3 -C 3 -V -v; await "grep -q closed said"'; wait $!
        pair "${ours} rping -s -C 3 -v" "${pinger} connect 127.0.0.3 127.0.0.2"`;
      const { stdout } = await succeed(script, setting);
      expect(stdout).toMatch(/rdma-ping-2.*from JavaScript 2/s);
    },
  );
});

describe('two runs', () => {
  test('with an address each meet in a multicast group', async () => {
    const mckey = (address) => `$RUN --address ${address} -- stdbuf -oL mckey -m 239.1.2.3 -b ${address}`;
    const script = `${mckey('198.18.0.2')} >receiver & await "grep -qs joined receiver"
      ${mckey(ADDRESS)} -s; wait $!; cat receiver`;
    const { stdout } = await succeed(script, { asRoot: 'ip address add 198.18.0.2/24 dev near' });
    expect(stdout.match(/return status 0/g)).toHaveLength(2);
  });

  test("one's faults and capture spare the other, and so does its end", async () => {
    const { folder } = await succeed(`
      $RUN --loss 100% --capture idle.pcap -- bash -c 'touch up; exec sleep 100' & first=$!
      await "test -e up"
      $RUN -- bash -ec 'pair "${SERVER}" "${client('127.0.0.1')}"
        serve ibv_rc_pingpong -g 0; kill -9 $0; ibv_rc_pingpong -g 0 127.0.0.1; wait $!' $first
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
  test.each(['bad_memory', 'faults_in_lists', 'queues', 'descriptors', 'exec', 'threads', 'wide_iova'])(
    '%s',
    (name) =>
      succeed(`$RUN -- scenario ${name}; without-process-vm $RUN --capture all.pcap -- scenario ${name}`),
  );

  // A heap grows by a few steps, at moments of its own, and a leak for ever. So some 200 kills have to add next to nothing.
  test.each([DEBIAN, NO_PROCESS_VM])(
    'that is killed leaves its peer an error, and the device as it was, with $name',
    (setting) =>
      inRun(
        `device=/proc/$(device)
      descriptors() { ls $device/fd | wc -l; }
      resident() { grep ^VmRSS $device/status | tr -dc 0-9; }
      scenario kills 50; await "! ls -l $device/fd | grep -q /mem$"; idle=$(descriptors)
      for round in 1 2 3 4 5; do
        before=$(resident); scenario kills 200; await "test \\$(descriptors) -le $idle"
        grown=$(($(resident) - before)); echo "grown by $grown KiB"
        if ((grown < 4096)); then exit; fi
      done; false`,
        { ...setting, flags: '--quiet' },
      ),
  );

  test('that is killed is disconnected from its peer', async () => {
    const { stderr } = await inRun(`serve rping -s; server=$!
      stdbuf -oL rping -c -a 127.0.0.1 -v >pings & await "test -s pings"; kill -9 $!; wait $server || true`);
    expect(stderr).toMatch(/server DISCONNECT EVENT|failed with/);
  });

  test('gets errors when the device dies, and nothing is left', async () => {
    const { stderr, folder } = await succeed(
      `$RUN -- scenario orphan >out & await "test -s out"; kill -9 $(device); wait $!`,
    );
    expect(stderr).toContain('the device has died');
    expect(readdirSync(folder)).toEqual(['out']);
  });

  test('that waits leaves the device asleep for a whole second', () =>
    succeed(`$RUN -- scenario orphan >out & await "test -s out"; device=/proc/$(device)
      activity() { grep ctxt_switches $device/status; cut -d' ' -f14,15 $device/stat; }
      await 'before=$(activity); sleep 1; test "$before" = "$(activity)"'`));
});

describe.concurrent('mishaps', () => {
  test.each(['high_bits', 'failed_exec', 'closed_channel', 'late_listener', 'unpolled'])('%s', (name) =>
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

describe.concurrent('it says why', () => {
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
    expect(stderr).toMatch(/ibv_create_cq refused with EINVAL: cqe is 16777216.*left out \d+ more/s);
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
