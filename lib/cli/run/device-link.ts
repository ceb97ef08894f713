import { spawn } from 'node:child_process';
import { createHash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Deferred } from '../../base/deferred.js';
import { packageRoot, VERSION } from '../../base/package-root.js';
import { Channel } from '../../links/channel.js';
import { reactor } from '../../runtime/reactor.js';
import { encodeControl, type FromDevice, type RunOptions } from '../../uverbs/control.js';
import { Failure } from '../errors.js';

const ATTEMPTS = 10;

/**
 * Runs share a device if they have the same user, version, and process, mount and user namespaces. Linux keeps
 * abstract socket names apart by network namespace, so the name need not cover that one.
 */
function sharedName(): string {
  const namespaces = ['pid', 'mnt', 'user'].map((kind) => {
    try {
      return readlinkSync(`/proc/self/ns/${kind}`);
    } catch {
      return '';
    }
  });
  const digest = createHash('sha256')
    .update([VERSION, ...namespaces].join())
    .digest('hex');
  return `soft-rdma-run-${process.geteuid?.()}-${digest.slice(0, 16)}`;
}

/** In a session of its own, so that what ends this run leaves the device to the others. */
async function startDevice(name: string): Promise<void> {
  const device = spawn(process.execPath, [join(packageRoot, 'dist/cli/run/device-main.js'), name], {
    cwd: '/',
    detached: true,
    env: { ...process.env, NODE_OPTIONS: undefined, SOFT_RDMA_RUN: undefined },
    stdio: ['ignore', 'ignore', 'ignore', 'pipe'],
  });
  await Promise.race([
    once(
      device.stdio[3]!.on('data', () => {}),
      'close',
    ),
    once(device, 'error'),
  ]);
  device.unref();
}

function tryConnect(name: string): Channel | undefined {
  try {
    return Channel.connect(`\0${name}`);
  } catch {
    return undefined;
  }
}

/** A run's line to the device. */
export class DeviceLink {
  /** The device has ended before the run did. */
  onDeath: () => void = () => {};
  folder = '';
  /** No program of the run outlives the command, so the folder can go. */
  wasLastUser = false;
  private readonly started = new Deferred<boolean>();
  private readonly finished = new Deferred<string | undefined>();

  private constructor(
    readonly name: string,
    private readonly channel: Channel,
    print: (line: string) => void,
  ) {
    channel.onMessage = (bytes) => {
      const message: FromDevice = JSON.parse(Buffer.from(bytes).toString());
      if ('line' in message) print(message.line);
      else if ('folder' in message) {
        this.folder = message.folder;
        this.started.resolve(true);
      } else {
        this.wasLastUser = message.unused ?? false;
        this.end(message.error);
      }
    };
    channel.onEnd = () => {
      this.end(undefined);
      this.onDeath();
    };
  }

  /** Joins this user's device, and starts one if need be. */
  static async open(
    options: RunOptions,
    captureFd: number | undefined,
    print: (line: string) => void,
  ): Promise<DeviceLink> {
    let name = sharedName();
    reactor.hold();
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const channel = tryConnect(name);
      if (channel === undefined) await startDevice(name);
      else if (!channel.peerIsUs) {
        channel.close();
        print("another user holds the device's name, so this run cannot reach your other runs");
        name = `soft-rdma-run-${randomUUID()}`;
      } else {
        const link = new DeviceLink(name, channel, print);
        channel.send(encodeControl({ start: options }), captureFd);
        if (await link.started.promise) return link;
        // With no error, the device was just leaving after its last run.
        const error = await link.finished.promise;
        if (error === undefined) continue;
        reactor.release();
        throw new Failure(error);
      }
    }
    reactor.release();
    throw new Failure('the device did not start; `soft-rdma info` may say why');
  }

  /** Resolves once all has been explained and captured, with what went wrong in that. */
  async finish(): Promise<string | undefined> {
    this.channel.send(encodeControl({ finish: true }));
    const error = await this.finished.promise;
    reactor.release();
    return error;
  }

  private end(error: string | undefined): void {
    this.channel.close();
    this.started.resolve(false);
    this.finished.resolve(error);
  }
}
