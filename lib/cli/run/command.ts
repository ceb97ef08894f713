import { spawn, type ChildProcess } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { existsSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { constants, tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { hasGlibc, native } from '../../base/native.js';
import { packageRoot } from '../../base/package-root.js';
import { exit } from '../exit.js';
import type { RunOptions } from '../../uverbs/control.js';
import { removeFolder } from '../../uverbs/folder.js';
import { chance, duration, integer, parse } from '../arguments.js';
import { PRELOAD_FILE } from '../build.js';
import { Failure, UsageError } from '../errors.js';
import { inheritedStdio, openCapture } from './descriptors.js';
import { DeviceLink } from './device-link.js';
import { whyNotPreloaded } from './executable.js';

const USAGE = `Usage: soft-rdma run [options] -- COMMAND [ARGUMENTS...]

Runs a command so that it and its descendants see one RDMA device, rxe0. They use their own libibverbs and
librdmacm, and need no root, kernel module or hardware. All of your runs on this host reach each other.

  soft-rdma run -- ibv_devinfo
  soft-rdma run --loss 2% --capture run.pcap -- make test`;

const FLAGS = {
  address: { type: 'string', value: 'IP', help: 'also speak RoCEv2 from this address, to other hosts' },
  loss: { type: 'string', value: 'P', help: 'lose this share of packets, such as 0.05 or 5%' },
  duplicate: { type: 'string', value: 'P', help: 'deliver this share twice' },
  reorder: { type: 'string', value: 'P', help: 'hold this share back, so that others overtake them' },
  delay: { type: 'string', value: 'TIME', help: 'delay every packet, such as 500us or 2ms' },
  seed: { type: 'string', value: 'N', help: 'seed the faults (default: random)' },
  capture: { type: 'string', value: 'FILE', help: "write the run's packets to a pcap file" },
  quiet: { type: 'boolean', short: 'q', help: 'do not explain refused calls and failed requests' },
} as const;

const FORWARDED = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR1', 'SIGUSR2', 'SIGALRM'] as const;
/** How long a command has to end by itself once the device has died, and again after SIGTERM. */
const GRACE_MS = 3000;

function print(line: string): void {
  try {
    // Lines quote the names that programs give themselves, whose control characters must not reach a terminal.
    writeFileSync(2, `soft-rdma: ${line.replace(/[^\P{Cc}\n]/gu, '?')}\n`);
  } catch {
    // Nobody reads our standard error any more, which is no reason to leave the command.
  }
}

/** The command starts after `--`, or at the first word that is neither an option nor its value. */
function split(args: string[]): [options: string[], command: string[]] {
  const valued = Object.entries(FLAGS).flatMap(([name, { type }]) =>
    type === 'string' ? [`--${name}`] : [],
  );
  let index = 0;
  while (index < args.length && args[index] !== '--' && args[index].startsWith('-'))
    index += valued.includes(args[index]) ? 2 : 1;
  return [args.slice(0, index), args.slice(args[index] === '--' ? index + 1 : index)];
}

function readOptions(args: string[]): RunOptions {
  const { values } = parse(args, { usage: USAGE, flags: FLAGS });
  const faults = {
    loss: chance('--loss', values.loss),
    duplicate: chance('--duplicate', values.duplicate),
    reorder: chance('--reorder', values.reorder),
    delayUs: duration('--delay', values.delay),
  };
  return {
    address: values.address,
    faults: Object.values(faults).some((value) => value !== undefined) ? faults : undefined,
    seed: integer(0, Number.MAX_SAFE_INTEGER)('--seed', values.seed) ?? randomInt(2 ** 32),
    capture: values.capture === undefined ? undefined : resolve(values.capture),
    quiet: values.quiet ?? false,
    tmpdir: resolve(tmpdir()),
  };
}

function findLibrary(): string {
  if (!hasGlibc())
    throw new Failure('`run` needs glibc, and this system has musl; use an image such as node:22-slim');
  const addon: string = createRequire(import.meta.url)('node-gyp-build').path(packageRoot);
  const library = join(dirname(addon), PRELOAD_FILE);
  if (existsSync(library)) return library;
  throw new Failure(`${library} is missing; run \`npx soft-rdma build\` to compile it`);
}

function environment({ folder, name }: DeviceLink, library: string): NodeJS.ProcessEnv {
  const { LD_PRELOAD, ASAN_OPTIONS } = process.env;
  // LD_PRELOAD has no way to quote its separators.
  const preloaded = /[ :]/.test(library) ? join(folder, PRELOAD_FILE) : library;
  if (preloaded !== library) symlinkSync(library, preloaded);
  return {
    ...process.env,
    SOFT_RDMA_RUN: folder,
    SOFT_RDMA_DEVICE: name,
    SYSFS_PATH: join(folder, 'sys'),
    LD_PRELOAD: [LD_PRELOAD, preloaded].filter(Boolean).join(':'),
    // AddressSanitizer refuses to start behind another library.
    ASAN_OPTIONS: ['verify_asan_link_order=0', ASAN_OPTIONS].filter(Boolean).join(':'),
  };
}

/** A terminal sends its signals to the command too, which must not get them twice. */
function isInForeground(): boolean {
  const [, , group, , , foreground] = readFileSync('/proc/self/stat', 'utf8')
    .replace(/^.*\) /s, '')
    .split(' ');
  return group === foreground;
}

function forwardSignals(forward: (signal: NodeJS.Signals) => void): void {
  for (const signal of FORWARDED) {
    process.on(signal, () => {
      if ((signal !== 'SIGINT' && signal !== 'SIGQUIT') || !isInForeground()) forward(signal);
    });
  }
}

/** Resolves with its exit status or its signal. As in a shell, 127 is a command that was not found. */
function ended(child: ChildProcess, command: string): Promise<number | NodeJS.Signals> {
  return new Promise((done) => {
    child.on('exit', (status, signal) => done(signal ?? status ?? 1));
    child.on('error', ({ code }: NodeJS.ErrnoException) => {
      if (child.pid !== undefined) return;
      print(`cannot run ${command}: ${code === 'ENOENT' ? 'command not found' : code}`);
      done(code === 'ENOENT' ? 127 : 126);
    });
  });
}

export async function run(args: string[]): Promise<void> {
  const [flags, [command, ...words]] = split(args);
  const options = readOptions(flags);
  if (!command) throw new UsageError('give a command to run, as in `soft-rdma run -- ibv_devinfo`');
  const stdio = inheritedStdio();
  const library = findLibrary();
  const warning = whyNotPreloaded(command);
  if (warning !== undefined) print(warning);

  const captureFd = options.capture === undefined ? undefined : openCapture(options.capture);
  const link = await DeviceLink.open(options, captureFd, print);
  if (captureFd !== undefined) native.close(captureFd);
  forwardSignals((signal) => child.kill(signal));
  const child = spawn(command, words, { stdio, env: environment(link, library) });
  link.onDeath = () => {
    print('the device has died, so every call on it now fails');
    removeFolder(link.folder);
    // A program that only watches its memory would never notice.
    setTimeout(() => child.kill('SIGTERM'), GRACE_MS).unref();
    setTimeout(() => child.kill('SIGKILL'), 2 * GRACE_MS).unref();
  };
  const outcome = await ended(child, command);
  const error = await link.finish();
  if (link.wasLastUser) removeFolder(link.folder);
  if (error !== undefined) print(error);
  if (outcome !== 0 && options.faults && !options.quiet) print(`the faults had --seed ${options.seed}`);

  if (typeof outcome === 'number') exit(outcome || Number(error !== undefined));
  // Those that dump core would leave one of ours, and Node keeps some others for itself.
  if (['SIGHUP', 'SIGINT', 'SIGTERM', 'SIGKILL'].includes(outcome))
    process.removeAllListeners(outcome).kill(process.pid, outcome);
  exit(128 + constants.signals[outcome]);
}
