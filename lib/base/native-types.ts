/**
 * What the addon offers. Every thread has its own instance: slots, policies and descriptors belong to that
 * thread and are released when it ends. A failed system call is returned as a negative errno. A wrong
 * argument throws and touches nothing.
 */
export interface Native
  extends NativeMemory, NativeCopy, NativeEvents, NativeChannels, NativeUdp, NativeTcp, NativePrograms {}

type NegativeErrno = number;

export interface Pinned {
  /** Names the bytes in copy commands. */
  slot: number;
  /** The shared segment that holds the bytes, or 0. Ids are never reused within a process. */
  segment: number;
  segmentOffset: number;
  /** The host address modulo 4096. */
  pageOffset: number;
}

interface NativeMemory {
  /**
   * Zeroed, 64-byte aligned memory in a sealed memfd, which peers may look at without a key: a place in an arena
   * that is never used again, or with `alone` a segment of its own, which peers can read after it is freed.
   */
  alloc(bytes: number, alone: boolean): ArrayBuffer | NegativeErrno;
  /** The same for memory that peers reach only under keys, whose place is reused. Held until `releaseFresh`. */
  allocFresh(bytes: number, weight: number): ArrayBuffer | NegativeErrno;
  releaseFresh(): void;
  /**
   * Has V8 collect, by reporting `pressure` bytes for a moment, and frees the fresh buffers that nothing else
   * holds. Returns the weight of the rest.
   */
  collectFresh(pressure: number): number;
  /** Gives back the pages (and descriptor) of an allocation now. Stale views stay safe to touch. */
  discard(allocation: ArrayBuffer): void;
  /** Empties an ordinary buffer, which frees its memory now. */
  detach(buffer: ArrayBufferLike): void;
  /** A second ArrayBuffer over `alloc` memory. Once nothing can reach it, `takeReturned` gives `ticket`. */
  lend(bytes: Uint8Array, ticket: number): ArrayBuffer;
  takeReturned(): number | undefined;
  /**
   * Gives the bytes a slot. The address of an ordinary buffer is looked up again at every doorbell, unless
   * `stable` promises that nothing can detach or shrink it. `alloc` memory stays mapped while pinned.
   * Returns the slot, and puts the rest of a `Pinned` in `place`: Node-API is slow at making objects.
   */
  pin(bytes: Uint8Array, stable: boolean, place: Float64Array): number;
  /** Frees a slot. An import lets go of its memfd once no lasting view is left; other views stay safe to touch. */
  unpin(slot: number): void;
  /** A new descriptor for a live segment of this process, or -ENOENT once the segment is freed. */
  openSegment(segment: number): number;
  /** Sets, once, what the event loop calls when `takeFreedSegments` has something. Keeps nothing alive. */
  onSegmentsFreed(callback: () => void): void;
  takeFreedSegments(): number[];
  /** Maps a peer's sealed segment, and closes `fd` whatever the outcome. */
  importSegment(fd: number): { slot: number; bytes: number } | NegativeErrno;
  /** Part of an imported segment. A `lasting` view outlives `unpin`, and ends the reuse of places there. */
  viewSegment(slot: number, offset: number, length: number, lasting: boolean): ArrayBuffer | NegativeErrno;
  /** Signs this process up for `barrier`. False where the kernel refuses. */
  enableBarrier(): boolean;
  /** A memory barrier on every running thread of every signed-up process. */
  barrier(): void;
}

export interface CopyStatistics {
  cachedBytes: number;
  cachelessBytes: number;
  /** The distinct target pages of recent copies. Only the adaptive mode keeps this estimate. */
  workingSetBytes: number;
}

interface NativeCopy {
  /** `kernels` lists the cacheless copies that this CPU can run, best first. */
  cpuInfo(): { llcBytes: number; kernels: string[] };
  /**
   * `llcBytes` 0 means unknown. Returns the id that the copy queue's first cell names.
   *
   * Copies under 512 bytes always go through the cache. The adaptive mode bypasses it once the targets of
   * recent copies, with their sources counted for at most as much again, reach the threshold. It forgets a page
   * within two windows, each `period` / 128 times the threshold in bytes copied.
   */
  createPolicy(
    mode: 'adaptive' | 'cacheless' | 'memcpy',
    thresholdPercent: number,
    period: number,
    kernel: string,
    llcBytes: number,
  ): number;
  destroyPolicy(policy: number): void;
  policyStatistics(policy: number): CopyStatistics;
  /**
   * 32,768 cells of 16 bytes.
   *
   *     cell 0    i32 cells in use, this one included; i32 policy (-1: plain copies); i32 commands refused;
   *               i32 set to 1 or 2 when a source or a target in another process could not be reached
   *     command   i32 operation; i32 source spans; i32 target spans; u32 bytes
   *     span      i32 slot; u32 length; f64 offset
   *
   * A command is followed by its source spans, then its target spans. Operations:
   *
   *     0 copy      by the policy
   *     1 ordered   the same, and the last 8 bytes become visible after all earlier ones
   *     2 staging   always through the cache, and not counted in the working set
   *     3 fetch-add, 4 compare-swap
   *                 on the one aligned 8-byte source span; the old value is scattered to the target spans
   *                 (there may be none); one more cell follows them: u64 compare or add; u64 swap
   *     8 to 12     operation 0 to 4 for each of `bytes` rows, within the one source and one target span. A row is a
   *                 cell that begins u32 target offset; u32 source offset; u32 bytes. An atomic's operands follow it
   */
  copyQueue: ArrayBuffer;
  /**
   * Runs the queued commands in order and fences what they stored. A command that reaches outside its slots
   * is skipped whole and counted in cell 0. The caller resets cell 0.
   */
  doorbell: () => void;
}

interface NativeEvents {
  /** Sets what the event loop calls while a watched descriptor is readable. Keeps nothing alive by itself. */
  onReadable(callback: () => void): void;
  /** Whether the watcher keeps the event loop alive. Returns 0 or a negative errno. */
  keepAlive(on: boolean): number;
  /** Returns 0 or a negative errno. */
  watch(fd: number): number;
  /** Chooses whether a watched descriptor counts as readable with input, with room to write, or with either. */
  watchFor(fd: number, input: boolean, room: boolean): void;
  unwatch(fd: number): void;
  /** Fills `fds` with watched descriptors that are readable or hung up, without waiting. Returns how many. */
  readable(fds: Int32Array): number;
  /** Lets another thread run that waits for this core. */
  yieldCore(): void;
  /** Stops watching and closes a descriptor that this instance handed out. */
  close(fd: number): void;
}

/** Non-blocking Unix SOCK_SEQPACKET sockets. A name that starts with NUL is abstract. */
interface NativeChannels {
  channelListen(name: string): number;
  channelAccept(listener: number): number;
  channelConnect(name: string): number;
  channelPair(): [number, number] | NegativeErrno;
  /** Whether the other end has our effective user. False where a user namespace leaves no way to tell. */
  channelPeerIsUs(fd: number): boolean;
  /** Whether anything that we sent still waits at the other end. */
  channelHasUnread(fd: number): boolean;
  /** The other end reads end of file, as after a close. */
  channelShutDown(fd: number): void;
  /** RLIMIT_NOFILE. */
  descriptorLimit(): number;
  /** Sends one message, and with it a copy of `attachedFd` unless that is -1. */
  channelSend(fd: number, message: Uint8Array, attachedFd: number): number;
  /** The length of one message, 0 at end of file. `attachedFd[0]` gets the descriptor it carried, or -1. */
  channelReceive(fd: number, into: Uint8Array, attachedFd: Int32Array): number;
  /** Whether the other end is closed, even behind unread messages. */
  channelHungUp(fd: number): boolean;
}

/** For the device of `soft-rdma run`. */
interface NativePrograms {
  /** A sealed memfd that takes memory only where it is touched. */
  createSparseFile(bytes: number): number;
  /** Duplicates a descriptor that Node opened, so that a channel can send it. Negative for an errno. */
  adoptCopy(fd: number): number;
  mapSparseFile(fd: number, offset: number, bytes: number): ArrayBuffer | NegativeErrno;
  /** Gives the pages back. Mappings stay safe to touch. */
  punchSparseFile(fd: number, offset: number, bytes: number): void;
  openPipe(): [read: number, write: number] | NegativeErrno;
  /** 0 if the other end has no id in our namespace. */
  channelPeerPid(fd: number): number;
  /** A slot, with no bytes, for the process at a channel's other end. `memoryFd` is its /proc/PID/mem, or -1. */
  pinProcess(channel: number, memoryFd: number): number;
  /** A slot for memory of such a process, or -EPERM if its first byte cannot be read. */
  pinForeign(process: number, address: number, length: number): number;
  /** From now on that process is reached only through its `memoryFd`. */
  forgetPid(process: number): void;
  /** Undoes one `forgetPid`, after an exec that failed. */
  recallPid(process: number): void;
  /** Has the kernel mark the device page when this thread dies. The page has to stay mapped for good. */
  markLife(devicePage: Int32Array): void;
  /** Blocks the thread while the page's state is "napping", for less than a second. */
  nap: (devicePage: Int32Array, microseconds: number) => void;
}

/**
 * A table row is eight i32 words that describe one UDP payload, from the BTH to the ICRC:
 *
 *     0 offset in the bytes   1 length   2-5 the peer's GID, as it lies in memory (IPv4 as ::ffff:a.b.c.d)
 *     6 the peer's port | traffic class << 16 | hop limit << 24
 *     7 the outcome: the IPv4 id (0 on IPv6), or a negative errno; -EBADMSG for a bad ICRC or a runt
 *
 * A received row with any other errno stands for an ICMP error about a packet that went to that peer.
 */
export interface UdpSocket {
  fd: number;
  port: number;
  /** Of the interface that holds the address. */
  interfaceMtu: number;
  /** As the kernel accounts it. */
  receiveBufferBytes: number;
  sendBytes: ArrayBuffer;
  sendTable: ArrayBuffer;
  receiveBytes: ArrayBuffer;
  receiveTable: ArrayBuffer;
}

interface NativeTcp {
  /**
   * A descriptor of this instance for a connected TCP socket, with Nagle's algorithm off. Keep-alive is off if
   * `idleSeconds` is 0. Where the kernel can, it pauses at most `longestPauseMs` between two tries, unless that is 0.
   */
  tcpDuplicate(
    fd: number,
    idleSeconds: number,
    intervalSeconds: number,
    probes: number,
    longestPauseMs: number,
  ): number;
  /** The number of bytes taken. */
  tcpSend: (fd: number, bytes: Uint8Array, start: number, end: number) => number;
  /** The same for up to 64 pieces. */
  tcpSendPieces(fd: number, pieces: Uint8Array[]): number;
  /** The number of bytes read, 0 at end of file. */
  tcpReceive: (fd: number, into: Uint8Array, start: number, end: number) => number;
  /**
   * Six words: bytes not yet acknowledged; unanswered segments; unanswered probes; milliseconds since the last ACK
   * came; and since data was last sent; the shortest round trip in microseconds.
   */
  tcpState(fd: number, into: Int32Array): number;
  /** How many of the bytes that the kernel has taken it has yet to transmit. */
  tcpUntransmitted(fd: number): number;
  /** While `on`, the socket has room only when the kernel has transmitted everything. */
  tcpAwaitTransmission(fd: number, on: boolean): void;
  tcpNoDelay(fd: number, on: boolean): void;
  /** Sends an ACK that is being delayed. */
  tcpAcknowledge(fd: number): void;
  tcpShutDown(fd: number, inputToo: boolean): void;
}

interface NativeUdp {
  /**
   * Binds to a local address, given as a 16-byte GID. With `group` the socket instead receives that
   * multicast group on the address's interface. `offload` false leaves GSO and GRO unused.
   */
  udpOpen(
    gid: Uint8Array,
    port: number,
    group: Uint8Array | null,
    offload: boolean,
    zone?: string,
  ): UdpSocket | NegativeErrno;
  /**
   * Stores the ICRC in the last four bytes of rows `first` to `end` and sends them. Returns the first row that
   * found the socket full, or `end`. A row that the kernel refuses is passed over with its errno.
   */
  udpSend: (fd: number, first: number, end: number) => number;
  /** Receives what is waiting, checks each ICRC and returns the number of rows. */
  udpReceive: (fd: number) => number;
  /** The MTU of the route to a peer, or a negative errno. */
  udpRouteMtu(fd: number, peer: Uint8Array): number;
  /** Whether an interface that is up and has a carrier still holds the socket's address. */
  udpIsRunning(fd: number): boolean;
  /** `label` is the interface's name, or an IPv4 address's own label. */
  localAddresses(): { gid: Uint8Array; label: string }[];
  /** The ICRC of a whole IPv4 or IPv6 packet whose last four bytes are the place for it. */
  icrc(ipPacket: Uint8Array, kernel?: string): number;
  /** The CRC kernels that this CPU can run, best first. */
  icrcKernels(): string[];
}
