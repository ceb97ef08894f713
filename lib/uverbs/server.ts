import { constants } from 'node:os';
import { badArgument, invalid } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import { closeAttached, type Channel } from '../links/channel.js';
import { ChannelServer } from '../links/channel-server.js';
import { reactor } from '../runtime/reactor.js';
import { CmFile } from './cm/commands.js';
import { Switchboard } from './cm/switchboard.js';
import { encodeControl, isControl, type FromDevice, type RunOptions, type ToDevice } from './control.js';
import type { DeviceFile } from './file.js';
import { makeFolder, removeFolder } from './folder.js';
import { Nic } from './nic.js';
import type { Owner } from './owner.js';
import { Program, sendReply } from './program.js';
import { Ask, FileKind, REQUEST } from './protocol.js';
import { Run } from './run.js';
import { VerbsFile } from './verbs/commands.js';

/** How long a new device waits for the run that started it. */
const FIRST_CALL_US = 10_000_000;

/** A run lasts while its command does, or any program that has the device open. */
interface RunEntry {
  run: Run;
  folder: string;
  users: number;
}

/** The device of all of one user's runs. It holds its process until the last run and program have gone. */
export class DeviceServer {
  private readonly listener: ChannelServer;
  private readonly nic = new Nic();
  private readonly switchboard = new Switchboard(this.nic);
  private readonly runs = new Map<string, RunEntry>();
  private readonly controls = new Set<Channel>();
  private readonly firstCall = reactor.timer(() => this.closeIfUnused());

  constructor(
    name: string,
    private readonly onUnused: () => void,
  ) {
    this.listener = new ChannelServer(`\0${name}`, (channel) => this.greet(channel));
    this.firstCall.start(FIRST_CALL_US);
    reactor.hold();
  }

  /** Tells every run why the device is about to end, and clears up. */
  abandon(reason: string): void {
    for (const channel of this.controls) channel.send(encodeControl({ line: reason.slice(0, 2000) }));
    for (const folder of this.runs.keys()) removeFolder(folder);
  }

  private greet(channel: Channel): void {
    if (!channel.peerIsUs) {
      channel.close();
      return;
    }
    channel.onMessage = (bytes, fd) => {
      let kept = false;
      try {
        if (isControl(bytes)) {
          this.startRun(channel, Buffer.from(bytes), fd);
          kept = true;
        } else this.admit(channel, Buffer.from(bytes), fd);
      } catch (error) {
        if (!isControl(bytes)) sendReply(channel, { error: constants.errno.ENODEV });
        else channel.send(encodeControl({ finished: true, error: messageOf(error) }));
        channel.close();
        this.closeIfUnused();
      } finally {
        if (!kept) closeAttached(fd);
      }
    };
  }

  /** Takes `captureFd` over, unless it throws. */
  private startRun(channel: Channel, message: Buffer, captureFd: number): void {
    const request: ToDevice = JSON.parse(message.toString());
    if (!('start' in request)) throw invalid('a run has to start first');
    const say = (answer: FromDevice): void => void channel.send(encodeControl(answer));
    const entry = this.addRun(request.start, captureFd, (line) => say({ line }));
    const finish = (): void => {
      if (!this.controls.delete(channel)) return;
      let error: string | undefined;
      try {
        entry.run.finish();
      } catch (thrown) {
        error = messageOf(thrown);
      }
      closeAttached(captureFd);
      this.release(entry);
      say({ finished: true, error, unused: entry.users === 0 });
    };
    this.controls.add(channel);
    channel.onEnd = finish;
    channel.onMessage = (_, fd) => {
      closeAttached(fd);
      // After the ends of its programs, which are waiting on other sockets and may have something to say.
      setImmediate(finish);
    };
    say({ folder: entry.folder });
  }

  private addRun(options: RunOptions, captureFd: number, print: (line: string) => void): RunEntry {
    const { router } = this.nic;
    const address = options.address === undefined ? undefined : Gid.parse(options.address);
    if (options.address !== undefined && (!address || address.isUnspecified || address.isMulticast))
      throw badArgument('--address', options.address, 'one IP address of this host');
    const network = address && router.openNetwork(address);
    let run: Run | undefined;
    try {
      run = new Run(options, network, print, captureFd);
      const entry = { run, folder: makeFolder(options.tmpdir, run), users: 1 };
      this.runs.set(entry.folder, entry);
      router.runs.add(run);
      return entry;
    } catch (error) {
      if (network) router.releaseNetwork(network);
      run?.finish();
      throw error;
    }
  }

  private admit(channel: Channel, hello: Buffer, memoryFd: number): void {
    const entry = this.runs.get(hello.toString('utf8', REQUEST.bytes));
    if (hello[0] !== (Ask.HELLO as number) || entry === undefined) throw invalid('there is no such run');
    const program = new Program(this.nic, entry.run, channel, memoryFd, (kind, owner) =>
      this.open(kind, owner),
    );
    entry.users++;
    channel.onEnd = () => {
      program.close();
      this.release(entry);
    };
  }

  private open(kind: FileKind, owner: Owner): DeviceFile {
    if (kind === FileKind.VERBS) return new VerbsFile(owner);
    if (kind === FileKind.CONNECTION_MANAGER) return new CmFile(owner, this.switchboard);
    throw invalid(`there is no device file of kind ${kind}`);
  }

  private release(entry: RunEntry): void {
    if (--entry.users > 0) return;
    const { router } = this.nic;
    // Its last packets, such as a disconnection, still need the network.
    this.nic.agenda.performAll();
    this.runs.delete(entry.folder);
    removeFolder(entry.folder);
    router.runs.delete(entry.run);
    if (entry.run.network) router.releaseNetwork(entry.run.network);
    this.closeIfUnused();
  }

  private closeIfUnused(): void {
    if (this.runs.size > 0) return;
    this.listener.close();
    setImmediate(this.onUnused);
  }
}

function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : 'the device failed';
}
