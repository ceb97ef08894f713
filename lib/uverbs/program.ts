import { readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { hex, invalid, VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { ALWAYS_THERE, Memory } from '../core/memory/memory.js';
import { closeAttached, type Channel } from '../links/channel.js';
import { claimed, type Given } from './abi/layout.js';
import { Doorbells } from './doorbells.js';
import { Call, MemoryCheckNeeded, RoutineRefusal, type DeviceFile } from './file.js';
import type { Nic } from './nic.js';
import type { Owner } from './owner.js';
import { Ask, type FileKind, MAX_DATA_BYTES, REPLY, REQUEST } from './protocol.js';
import type { Run } from './run.js';

const ERRNO: Record<string, number | undefined> = { ...constants.errno };
const NO_PROVIDER =
  'libibverbs found no provider for the device. Install its rxe provider: the package is ibverbs-providers ' +
  'on Debian and Ubuntu, libibverbs on Fedora, and rdma-core elsewhere';
const UNREACHABLE =
  "the device cannot reach this process's memory: process_vm_readv is refused, and the process could not open " +
  '/proc/self/mem. Allow either one: mount /proc, keep the process dumpable, or let the seccomp profile pass the call';
const FORKED = 'another process opened this device file; open the device again after fork';
const SOCKET_CLOSED =
  "this process closed the preloaded library's socket, as closefrom does, which destroyed its objects. " +
  'Close unknown descriptors before opening the device';

export function sendReply(
  channel: Channel,
  reply: Given<typeof REPLY.fields>,
  data?: Buffer,
  fd?: number,
): void {
  const header = REPLY.encode(reply);
  channel.send(data ? Buffer.concat([header, data]) : header, fd);
}

function describeProcess(pid: number): string {
  try {
    return `${readFileSync(`/proc/${pid}/comm`, 'utf8').trimEnd()}[${pid}]`;
  } catch {
    return `process ${pid}`;
  }
}

/** One process that has opened the device. Its files and handles mean nothing to any other. */
export class Program implements Owner {
  readonly doorbells = new Doorbells();
  private readonly name: string;
  private readonly processSlot: number;
  /** With how many of the process's descriptors stand for each. */
  private readonly files = new Map<number, { file: DeviceFile; names: number }>();
  private readonly fileIds = new Map<number, number>();
  private lastFileId = 0;

  /** Answers the hello. */
  constructor(
    readonly nic: Nic,
    readonly run: Run,
    private readonly channel: Channel,
    memoryFd: number,
    private readonly openFile: (kind: FileKind, owner: Owner) => DeviceFile,
  ) {
    this.name = describeProcess(native.channelPeerPid(channel.fd));
    this.processSlot = native.pinProcess(channel.fd, memoryFd);
    nic.scheduler.add(this.doorbells);
    channel.onMessage = (bytes, fd) => {
      closeAttached(fd);
      this.receive(Buffer.from(bytes));
    };
    this.doorbells.handOver((fd) => sendReply(channel, {}, undefined, fd));
  }

  explain(text: string, qpNum?: number): void {
    this.run.explain(`${this.name}${qpNum === undefined ? '' : ` QP ${qpNum} (${hex(qpNum)})`}: ${text}`);
  }

  fileAt(fd: number): DeviceFile | undefined {
    return this.files.get(this.fileIds.get(fd) ?? 0)?.file;
  }

  pin(address: number, length: number): Memory {
    const slot = native.pinForeign(this.processSlot, address, length);
    if (slot < 0) throw new VerbsError('EPERM', UNREACHABLE);
    const place = { slot, segment: 0, segmentOffset: 0, pageOffset: address % 4096 };
    return Object.assign(new Memory(ALWAYS_THERE, length, place), { fallible: true });
  }

  /** The process has gone. */
  close(): void {
    this.nic.scheduler.remove(this.doorbells);
    for (const { file } of this.files.values()) file.close();
    native.unpin(this.processSlot);
  }

  private receive(message: Buffer): void {
    if (claimed<Ask>(message[0]) === Ask.WAKE) {
      this.nic.scheduler.wake();
      return;
    }
    let call: Call | undefined;
    try {
      const { ask, finding, fetchedBytes, fd, file } = REQUEST.read(message);
      const end = Math.max(REQUEST.bytes, message.length - fetchedBytes);
      call = new Call(message.subarray(REQUEST.bytes, end), claimed(finding), message.subarray(end));
      this.nic.scheduler.catchUp(this.doorbells);
      this.serve(claimed(ask), call, fd, file);
    } catch (error) {
      this.refuse(error, call);
    }
  }

  private serve(ask: Ask, call: Call, fd: number, file: number): void {
    const { channel } = this;
    if (ask === Ask.COMMAND) this.execute(call, fd, file !== 0);
    else if (ask === Ask.OPEN) {
      call.name = 'open';
      this.give(this.openFile(claimed(file), this), 0n, Buffer.alloc(0));
    } else if (ask === Ask.DEVICE_PAGE) sendReply(channel, {}, undefined, this.nic.scheduler.pageFd);
    else {
      if (ask === Ask.NAME) this.rename(fd, file);
      else if (ask === Ask.NO_PROVIDER) this.explain(NO_PROVIDER);
      else if (ask === Ask.EXEC) native.forgetPid(this.processSlot);
      else if (ask === Ask.EXEC_FAILED) native.recallPid(this.processSlot);
      else throw invalid(`there is no request ${ask}`);
      sendReply(channel, {});
    }
  }

  private execute(call: Call, fd: number, closedSocket: boolean): void {
    const file = this.fileAt(fd);
    if (file?.execute === undefined) throw new VerbsError('EACCES', closedSocket ? SOCKET_CLOSED : FORKED);
    const answer = file.execute(call);
    // What the command has caused, such as flushed requests, shows before it returns.
    this.nic.agenda.performAll();
    const { address = 0n, data: whole = Buffer.alloc(0), file: made } = answer ?? {};
    const data = whole.subarray(0, MAX_DATA_BYTES);
    if (made) this.give(made, address, data);
    else sendReply(this.channel, { address, length: data.length }, data);
  }

  private give(file: DeviceFile, address: bigint, data: Buffer): void {
    const id = ++this.lastFileId;
    this.files.set(id, { file, names: 0 });
    const reply = { file: id, kind: file.kind, address, length: data.length };
    file.handOver((fd) => sendReply(this.channel, reply, data, fd));
  }

  private rename(fd: number, id: number): void {
    const oldId = this.fileIds.get(fd) ?? 0;
    const old = this.files.get(oldId);
    const named = this.files.get(id);
    this.fileIds.delete(fd);
    if (named) {
      named.names++;
      this.fileIds.set(fd, id);
    }
    if (old === undefined || --old.names > 0) return;
    this.files.delete(oldId);
    old.file.close();
  }

  private refuse(error: unknown, call: Call | undefined): void {
    if (error instanceof MemoryCheckNeeded) {
      sendReply(this.channel, { need: error.need, address: error.address, length: error.length });
      return;
    }
    const name = call?.name ?? 'a request';
    // A fault of ours in one command must not end the device that every run shares.
    if (!(error instanceof VerbsError))
      this.explain(
        `${name} met a bug in soft-rdma; please report it: ${error instanceof Error ? error.stack : ''}`,
      );
    else if (!(error instanceof RoutineRefusal))
      this.explain(`${name} refused with ${error.code}: ${error.message}`, call?.qpNum);
    sendReply(this.channel, { error: ERRNO[error instanceof VerbsError ? error.code : 'EIO'] ?? ERRNO.EIO });
  }
}
