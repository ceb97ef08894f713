import { cpSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { UsageError } from '../../dist/cli/errors.js';
import { inThisThread, softRdma, start, succeed } from './program.js';
import { temporaryFolder } from '../support/folder.js';

const ROOT = join(import.meta.dirname, '../..');

async function output(...args) {
  return (await succeed(softRdma(...args)))[0].stdout;
}

test('--version prints the version of the package', async () => {
  expect(await output('--version')).toBe(`${JSON.parse(readFileSync(join(ROOT, 'package.json'))).version}\n`);
});

test.each(['', 'help perf', 'build -h'])('soft-rdma %s prints the usage', async (line) => {
  expect(await output(...line.split(' ').filter(Boolean))).toMatch(/^Usage: soft-rdma .*\n[^]*Options:/);
});

test('a reader that leaves early ends the run quietly', async () => {
  const program = softRdma('perf', 'write');
  await program.says(/WRITE bandwidth/);
  program.child.stdout.destroy();
  expect(await program.ended).toMatchObject({ status: 0, stderr: '' });
});

test('the manual names every option', async () => {
  const manual = readFileSync(join(ROOT, 'docs/cli.md'), 'utf8');
  for (const command of ['info', 'perf', 'pingpong']) {
    for (const [option] of (await output(command, '--help')).matchAll(/--[\w-]+/g))
      expect(manual).toContain(option);
  }
});

test('info shows the device as text and as JSON', async () => {
  const { device, port, gids } = JSON.parse(await inThisThread('info --json --address 127.0.0.1'));
  expect(device.llc_bytes).toBeGreaterThan(0);
  expect(port.max_msg_sz).toBe(2 ** 31);
  expect(gids[1]).toBe('::ffff:127.0.0.1');
  expect(await inThisThread('info')).toMatch(
    new RegExp(`cacheless copy +${device.copy_isa}\n[^]*max_qp +${device.max_qp}\n`),
  );
});

test('sizes are read alike in every ordinary form', async () => {
  const { rows } = JSON.parse(
    await inThisThread('perf write -D 0.001 --json -s 65536,64k,64KB,64KiB,0.0625M,65536b'),
  );
  expect(rows.map(({ size }) => size)).toEqual(Array(6).fill(65536));
});

test.each([
  ['info --verbose', "Unknown option '--verbose'"],
  ['info extra', "unexpected argument 'extra'"],
  ['perf', 'give an operation: send, write, read, atomic'],
  ['perf copy', "the operation is 'copy'"],
  ['perf send --size 64q', "--size is '64q'; it must be a size from 1 to 2 GiB"],
  ['perf send --size 1.5', "--size is '1.5'"],
  ['perf send --size 3G', "--size is '3G'"],
  ['perf send -n 0', "--iters is '0'"],
  ['perf send -n 5 -D 1', '--iters or --duration'],
  ['perf send --over moon', 'one of self, thread, process, udp'],
  ['perf send --over thread --listen', 'takes no host and no --listen'],
  ['perf send -p 18515', '--port needs --listen or a host'],
  ['perf send -m 1500', 'one of 256, 512, 1024, 2048, 4096'],
  ['perf send -c UD -s 8k', 'must fit the MTU'],
  ['perf send -t 4 -l 8', 'more than the --tx-depth'],
  ['perf read -c UC', 'UC queue pairs have no READ'],
  ['perf atomic -s 16', 'always 8 bytes'],
  ['pingpong xrc 127.0.0.1', 'must be rc, uc or ud'],
  ['pingpong ud -s 8k 127.0.0.1', 'must fit the MTU'],
  ['pingpong --address here 127.0.0.1', 'must be an IP address'],
])('soft-rdma %s is refused', async (line, message) => {
  await expect(inThisThread(line)).rejects.toThrow(UsageError);
  await expect(inThisThread(line)).rejects.toThrow(message);
});

test.each([
  ['pref', "there is no command 'pref'"],
  ['perf send --size', 'argument missing'],
])('the mistake in soft-rdma %s takes one line', async (line, message) => {
  const { status, stdout, stderr } = await softRdma(...line.split(' ')).ended;
  expect(stderr).toContain(message);
  expect(stderr).toMatch(/^soft-rdma.*--help\)\n$/);
  expect({ status, stdout }).toEqual({ status: 2, stdout: '' });
});

test('without the addon, build is within reach and the other commands point to it', async () => {
  const folder = temporaryFolder();
  for (const name of ['dist', 'package.json'])
    cpSync(join(ROOT, name), join(folder, name), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  const run = (command) =>
    start(process.execPath, [join(folder, 'dist/cli/main.js'), command], { env: { PATH: folder } }).ended;

  expect(await run('info')).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/^.*soft-rdma build.*\n$/),
  });
  expect(await run('build')).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/^.*needs CMake.*\n$/),
  });
});
