import { createHash } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { Gid } from '../base/gid.js';
import { MAX_MTU_BYTES } from '../base/limits.js';
import { native } from '../base/native.js';
import { Capture } from '../links/capture.js';
import type { NetworkLink } from '../links/network.js';
import { reactor } from '../runtime/reactor.js';
import type { Faults } from '../sim/options.js';
import { Dice } from '../sim/virtual-runtime.js';
import type { RunOptions } from './control.js';

/** Lines that may come at once. After them, one a second. */
const BURST_LINES = 20;

export interface LocalAddress {
  gid: Gid;
  netdev: string;
}

export const LOOPBACK = Gid.fromIpv4([127, 0, 0, 1]);

function hostAddresses(): LocalAddress[] {
  return native
    .localAddresses()
    .map(({ gid, label }) => ({ gid: Gid.fromBytes(gid), netdev: label.split(':')[0] }));
}

function clockUs(): number {
  return performance.timeOrigin * 1000 + reactor.nowUs();
}

export function isLoopback(gid: Gid): boolean {
  return gid.isIpv4 && (gid.word3 & 0xff) === 127;
}

/** One `soft-rdma run`: how its programs see the device, and what is done to their packets. */
export class Run {
  /** The GID table. The first address is there twice, since on Linux programs find it at index 1. */
  readonly gids: LocalAddress[];
  readonly guid: Buffer;
  readonly faults: Required<Faults> | undefined;
  readonly dice: Dice;
  capture: Capture | undefined;
  /** By GID and queue pair, the UDP ports that the connection manager has heard peers on. */
  readonly peerPorts = new Map<string, number>();
  private readonly hostGids: Gid[];
  private allowance = BURST_LINES;
  private allowanceUs = reactor.nowUs();
  private lastLine = '';
  private omitted = 0;

  constructor(
    private readonly options: RunOptions,
    /** With --address. */
    readonly network: NetworkLink | undefined,
    private readonly print: (line: string) => void,
    captureFd: number,
  ) {
    const host = hostAddresses();
    const gid = network?.gid ?? LOOPBACK;
    const first = host.find((address) => address.gid.equals(gid)) ?? { gid, netdev: 'lo' };
    const others = network ? [] : host.filter((address) => address !== first);
    this.hostGids = host.map((address) => address.gid);
    this.gids = [first, first, ...others.toSorted((a, b) => Number(b.gid.isIpv4) - Number(a.gid.isIpv4))];
    this.guid = createHash('sha256').update(gid.toBytes()).digest().subarray(0, 8);
    this.guid[0] = 2; // Locally administered.
    this.faults = options.faults && {
      loss: 0,
      duplicate: 0,
      reorder: 0,
      corrupt: 0,
      delayUs: 0,
      ...options.faults,
    };
    this.dice = new Dice(options.seed);
    this.capture =
      options.capture === undefined ? undefined : new Capture(options.capture, clockUs, captureFd);
  }

  /** Whether its traffic has to travel as packets that we can look at. */
  get isWatched(): boolean {
    return this.options.faults !== undefined || this.options.capture !== undefined;
  }

  get mtuBytes(): number {
    return this.network?.mtuBytes ?? MAX_MTU_BYTES;
  }

  isOnThisHost(gid: Gid): boolean {
    return isLoopback(gid) || this.hostGids.some((own) => own.equals(gid));
  }

  /** Prints a line, unless it repeats the last or is part of a flood. */
  explain(line: string): void {
    if (this.options.quiet || line === this.lastLine) return;
    const nowUs = reactor.nowUs();
    this.allowance = Math.min(BURST_LINES, this.allowance + (nowUs - this.allowanceUs) / 1e6);
    this.allowanceUs = nowUs;
    if (this.allowance < 1) {
      this.omitted++;
      return;
    }
    this.allowance--;
    this.lastLine = line;
    this.reportOmitted();
    this.print(line);
  }

  /** The command has ended. Throws if the capture could not be written whole. */
  finish(): void {
    const { capture } = this;
    this.reportOmitted();
    this.capture = undefined;
    capture?.close();
  }

  private reportOmitted(): void {
    if (this.omitted > 0) this.print(`left out ${this.omitted} more like these`);
    this.omitted = 0;
  }
}
