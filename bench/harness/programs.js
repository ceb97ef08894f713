// A server and its client, which are other people's programs, with or without `soft-rdma run`.
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { spawnPinned, TIME_LIMIT_MS } from './actors.js';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

export const isInstalled = (command) => spawnSync(command, ['--help']).error === undefined;

/**
 * Gives what the client printed. All processes, the device too, may use both cores. The server's first output has to
 * say that it listens.
 */
export async function runPair(
  { server, client, env, onDevice },
  { cpus, node = process.execPath, launcher },
) {
  const start = (command) => {
    const [first, ...rest] = [
      ...launcher,
      ...(onDevice ? [node, MAIN, 'run', '--quiet', '--'] : []),
      ...command,
    ];
    const options = {
      env: { ...process.env, ...env },
      stdio: ['ignore', 'pipe', 'inherit'],
      timeout: TIME_LIMIT_MS,
    };
    return spawnPinned(cpus.join(), first, rest.map(String), options);
  };
  const serving = start(['stdbuf', '-oL', ...server]);
  const served = once(serving, 'close');
  try {
    await Promise.race([once(serving.stdout, 'data'), served]);
    // perftest says so just before it does.
    await new Promise((resolve) => setTimeout(resolve, 100));
    const calling = start(client);
    const [output, [status]] = await Promise.all([text(calling.stdout), once(calling, 'close')]);
    if (status !== 0) throw new Error(`${client.join(' ')} failed: ${output.trim() || 'timed out'}`);
    return output;
  } finally {
    serving.kill();
    await served;
  }
}
