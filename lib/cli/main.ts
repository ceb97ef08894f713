#!/usr/bin/env node
import { VERSION } from '../base/package-root.js';
import { columns, parse } from './arguments.js';
import { exit } from './exit.js';
import { report, UsageError } from './errors.js';

interface Command {
  summary: string;
  run(args: string[]): Promise<void>;
}

const BUILD_USAGE = `Usage: soft-rdma build

Compiles the native addon from source, for when no prebuilt binary fits. Needs CMake and a C++20 compiler.`;

// Each command loads its own code, so that `build` works where the addon does not load.
const COMMANDS = new Map<string, Command>(
  Object.entries({
    run: {
      summary: 'run any RDMA program on a device made of software, with no root, module or hardware',
      run: async (args) => (await import('./run/command.js')).run(args),
    },
    info: {
      summary: 'show the device, its port and its limits',
      run: async (args) => (await import('./info.js')).info(args),
    },
    perf: {
      summary: 'measure bandwidth or latency, on this host or with another; works with perftest',
      run: async (args) => (await import('./perf/command.js')).perf(args),
    },
    pingpong: {
      summary: 'bounce messages off another host; works with ibv_rc_pingpong and its kin',
      run: async (args) => (await import('./pingpong.js')).pingpong(args),
    },
    build: {
      summary: 'compile the native addon from source',
      run: async (args) => {
        parse(args, { usage: BUILD_USAGE, flags: {} });
        (await import('./build.js')).build();
      },
    },
  } satisfies Record<string, Command>),
);

const USAGE = `Usage: soft-rdma <command> [options]

An RDMA device made of software. Each command has its own --help.

Commands:
${columns([...COMMANDS].map(([name, { summary }]) => [name, summary]))}`;

function withoutCommand(args: string[]): void {
  const known = [...COMMANDS.keys()].join(', ');
  if (args.length > 0 && !args[0].startsWith('-')) {
    throw new UsageError(`there is no command '${args[0]}'; the commands are ${known}`);
  }
  const flags = { version: { type: 'boolean', short: 'v', help: 'print the version' } } as const;
  if (!parse(args, { usage: USAGE, flags }).values.version) throw new UsageError(`give a command: ${known}`);
  console.log(VERSION);
}

// A reader that has seen enough, such as `head`, ends the run.
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') report(error, 'soft-rdma');
  exit();
});

const words = process.argv.slice(2);
const args = words.length === 0 || words[0] === 'help' ? [...words.slice(1), '--help'] : words;
const command = COMMANDS.get(args[0]);
try {
  if (command) await command.run(args.slice(1));
  else withoutCommand(args);
} catch (error) {
  report(error, command ? `soft-rdma ${args[0]}` : 'soft-rdma');
}
