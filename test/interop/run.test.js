// Unmodified programs under `soft-rdma run --address`, as nobody and from the packed tarball, against the same programs
// on Linux's driver.
import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { until } from '../host/inspect.js';
import * as sandbox from '../programs/sandbox.js';
import { inGuest, IPV4, IPV6, listensInGuest, untilInGuest } from './guest.js';
import { decodeCapture } from './tshark.js';

const REP = 0x13;

let nextPort = 7400;

const startInGuest = (command) => inGuest(...command.split(' '));
const runHere = (script, setting) => sandbox.succeed(script, { ...setting, sharesNetwork: true });

/** Resolves once the server listens. After the test, `ending` runs beside it, and then it is killed. */
async function serveHere(command, { ending = '', ...setting }) {
  const folder = sandbox.sandboxFolder();
  const ended = runHere(`serve ${command}; await "test -e over"; ${ending}`, { ...setting, folder });
  onTestFinished(async () => {
    writeFileSync(join(folder, 'over'), '');
    await ended;
  });
  await Promise.race([ended, until(() => existsSync(join(folder, 'listening')))]);
}

describe.each([
  { name: 'over IPv4', family: IPV4 },
  { name: 'over IPv6', family: IPV6 },
  { name: 'at 5% loss', family: IPV4, faults: '--loss 5%' },
  { name: 'with process_vm refused', family: IPV4, setting: sandbox.NO_PROCESS_VM },
])('rping $name', ({ family, faults = '', setting = {} }) => {
  const run = `$RUN --address ${family.host} ${faults}`;
  const rping = (role, address, port) => `rping ${role} -a ${address} -p ${port} -S 9000 -C 5 -v -V`;

  test('calls Linux', async () => {
    const port = nextPort++;
    const server = startInGuest(rping('-s', family.guest, port));
    await untilInGuest(`rdma resource show cm_id | grep -q 'LISTEN.*:${port}'`, server);
    const { stdout, folder } = await runHere(
      `${run} --capture run.pcap -- ${rping('-c', family.guest, port)}`,
      setting,
    );
    expect(stdout).toContain('rdma-ping-4');
    expect(await decodeCapture(join(folder, 'run.pcap'), 'infiniband.mad.attributeid')).toContain(REP);
  });

  // The server may never end, since Linux's client does not stay to resend a lost disconnection.
  test('serves Linux', async () => {
    const port = nextPort++;
    await serveHere(`${run} -- ${rping('-s', family.host, port)}`, setting);
    const [said] = await succeed(startInGuest(rping('-c', family.host, port)));
    expect(said.stdout).toContain('rdma-ping-4');
  });
});

const RUN = `$RUN --address ${IPV4.host} --`;

test("udaddy resolves a queue pair of Linux's", async () => {
  const server = inGuest('udaddy', '-b', IPV4.guest);
  await untilInGuest(`rdma resource show cm_id | grep -q 'LISTEN.*UDP'`, server);
  await Promise.all([runHere(`${RUN} udaddy -s ${IPV4.guest}`), succeed(server)]);
});

test("Linux's udaddy resolves one of ours", async () => {
  await serveHere(`${RUN} udaddy -b ${IPV4.host}`, { ending: 'wait $!' });
  await succeed(inGuest('udaddy', '-s', IPV4.host));
});

test('ibv_rc_pingpong', async () => {
  const port = nextPort++;
  const command = `ibv_rc_pingpong -g 1 -p ${port} -n 50 -c`;
  await listensInGuest(port, startInGuest(command));
  await runHere(`${RUN} ${command} ${IPV4.guest}`);
});
