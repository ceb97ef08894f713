import { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import Denque from 'denque';
import { VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import { type Carrier, ENDED } from './carrier.js';
import type { TcpSocket } from './socket.js';

const CIPHERTEXT_BYTES = 256 * 1024;
/** A shorter chunk is cheaper to leave to the garbage collector. */
const MIN_FREED_BYTES = 4096;
let ciphertext: Uint8Array | undefined;

/** `node:tls` makes a Buffer for every chunk. Left to pile up, they bring on page faults and full collections. */
function free(chunk: Uint8Array): void {
  if (chunk.length >= MIN_FREED_BYTES && chunk.length === chunk.buffer.byteLength)
    native.detach(chunk.buffer);
}

/**
 * `node:tls` on a `TcpSocket`. It is not given Node's own socket, which a failed write would destroy together with
 * all that had arrived and was unread.
 */
export class TlsCarrier implements Carrier {
  onReady = (): void => {};
  /** What `node:tls` takes as its socket. */
  readonly transport: Duplex;
  private tls: TLSSocket | undefined = undefined;
  private tlsFailure: VerbsError | undefined = undefined;
  private readonly plaintext = new Denque<Uint8Array>();
  private unsent: { bytes: Uint8Array; start: number; done: () => void } | undefined = undefined;
  private writing = false;
  private decrypting = false;
  private wantsInput = true;
  private ended = false;
  private closed = false;

  constructor(private readonly socket: TcpSocket) {
    this.transport = new Duplex({
      read() {},
      write: (bytes: Uint8Array, _, done) => this.send(bytes, 0, done),
      destroy: (_, done) => {
        socket.close();
        done(null);
      },
    });
    socket.onReady = () => {
      if (this.unsent !== undefined) this.send(this.unsent.bytes, this.unsent.start, this.unsent.done);
      if (this.wantsInput && this.plaintext.isEmpty()) this.decrypt();
      this.onReady();
    };
  }

  get failure(): VerbsError | undefined {
    return this.socket.failure ?? this.tlsFailure;
  }

  get holdsBytes(): boolean {
    return this.writing || this.ended || this.socket.holdsBytes;
  }

  get hasUnread(): boolean {
    return this.ended || !this.plaintext.isEmpty();
  }

  /** The handshake has succeeded. */
  start(tls: TLSSocket): void {
    const end = (): void => {
      this.ended = true;
      if (!this.decrypting) this.onReady();
    };
    this.tls = tls;
    tls.on('data', (bytes: Uint8Array) => {
      if (this.closed) return;
      this.plaintext.push(bytes);
      if (!this.decrypting) this.onReady();
    });
    tls.on('error', (cause: NodeJS.ErrnoException) => {
      const message = `TLS with ${this.socket.remoteAddress} failed: ${cause.message}`;
      this.tlsFailure ??= new VerbsError(cause.code ?? 'EPROTO', message, { cause });
      end();
    });
    tls.on('end', end).on('close', end);
  }

  read(into: Uint8Array, start: number): number {
    const { plaintext } = this;
    if (plaintext.isEmpty()) return this.ended ? ENDED : 0;
    let at = start;
    while (at < into.length && !plaintext.isEmpty()) {
      const bytes = plaintext.shift()!;
      const count = Math.min(bytes.length, into.length - at);
      if (count < bytes.length) plaintext.unshift(bytes.subarray(count));
      into.set(count < bytes.length ? bytes.subarray(0, count) : bytes, at);
      at += count;
      if (count === bytes.length) free(bytes);
    }
    return at - start;
  }

  /** With no write pending, `node:tls` has encrypted the bytes by the time that it returns. */
  write(bytes: Uint8Array, start: number, end: number): number {
    if (this.ended) return Infinity;
    if (this.writing) return 0;
    this.writing = true;
    this.tls!.write(bytes.subarray(start, end), this.onWritten);
    return end - start;
  }

  want(input: boolean): void {
    this.wantsInput = input;
    if (!this.closed) this.socket.want(input, this.unsent !== undefined);
  }

  close(): void {
    this.closed = true;
    this.plaintext.clear();
    this.onReady = () => {};
    this.tls?.destroy();
    this.transport.destroy();
  }

  private readonly onWritten = (): void => {
    this.writing = false;
    this.onReady();
  };

  private send(bytes: Uint8Array, start: number, done: () => void): void {
    const end = bytes.length === 0 ? 0 : start + this.socket.write(bytes, start, bytes.length);
    this.unsent = end < bytes.length ? { bytes, start: end, done } : undefined;
    this.want(this.wantsInput);
    if (this.unsent !== undefined) return;
    free(bytes);
    done();
  }

  private decrypt(): void {
    const count = this.socket.read((ciphertext ??= new Uint8Array(CIPHERTEXT_BYTES)), 0);
    if (count === 0) return;
    if (count === ENDED) {
      this.transport.push(null);
      return;
    }
    this.decrypting = true;
    try {
      // Not pushed, since the stream might keep a buffer that the next read overwrites.
      this.transport.emit('data', ciphertext.subarray(0, count));
    } finally {
      this.decrypting = false;
    }
  }
}
