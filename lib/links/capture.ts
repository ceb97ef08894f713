import { closeSync, openSync, writeFileSync } from 'node:fs';
import { VerbsError } from '../base/errors.js';

const PCAP_MAGIC = 0xa1b2c3d4;
const LINKTYPE_RAW = 101;

/** Captures of simulated devices that were never closed. */
const dropped = new FinalizationRegistry(closeSync);

function captureError(file: string, error: unknown): VerbsError {
  const { code = 'EIO', message }: NodeJS.ErrnoException = error instanceof Error ? error : new Error();
  return new VerbsError(code, `cannot write the capture ${JSON.stringify(file)}: ${message}`, {
    cause: error,
  });
}

/** RoCEv2 leaves the UDP checksum 0, which Wireshark marks as an error on IPv6. */
function fillUdpChecksum(ipv6: Buffer): void {
  const [protocolAt, addressesAt, lengthAt, checksumAt] = [6, 8, 44, 46];
  let sum = ipv6[protocolAt] + ipv6.readUInt16BE(lengthAt);
  for (let at = addressesAt; at < ipv6.length; at++) sum += ipv6[at] << (at % 2 ? 0 : 8);
  ipv6.writeUInt16BE(0xffff - (sum % 0xffff), checksumAt);
}

/** Writes IP packets to a pcap file, unbuffered, so that it is whole however the program ends. */
export class Capture {
  private readonly fd: number;
  private failure: VerbsError | undefined = undefined;

  constructor(
    private readonly file: string,
    /** Microseconds since 1970. */
    private readonly clockUs: () => number,
    /** The file, if it is open already. Whoever opened it closes it. */
    private readonly borrowedFd?: number,
  ) {
    try {
      this.fd = borrowedFd ?? openSync(file, 'w');
    } catch (error) {
      throw captureError(file, error);
    }
    if (borrowedFd === undefined) dropped.register(this, this.fd, this);
    this.write(new Uint8Array(Uint32Array.of(PCAP_MAGIC, 2 | (4 << 16), 0, 0, 0xffff, LINKTYPE_RAW).buffer));
    if (this.failure !== undefined) this.close();
  }

  record(packet: Uint8Array): void {
    const us = Math.floor(this.clockUs());
    const header = Uint32Array.of(us / 1e6, us % 1e6, packet.length, packet.length);
    const record = Buffer.concat([new Uint8Array(header.buffer), packet]);
    if (packet[0] >> 4 === 6) fillUdpChecksum(record.subarray(header.byteLength));
    this.write(record);
  }

  /** Throws if a write failed. Traffic went on regardless. */
  close(): void {
    dropped.unregister(this);
    if (this.borrowedFd === undefined) closeSync(this.fd);
    if (this.failure !== undefined) throw this.failure;
  }

  private write(bytes: Uint8Array): void {
    try {
      if (this.failure === undefined) writeFileSync(this.fd, bytes);
    } catch (error) {
      this.failure = captureError(this.file, error);
    }
  }
}
