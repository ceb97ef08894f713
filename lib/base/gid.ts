import ipaddr from 'ipaddr.js';

const MAPPED_PREFIX_WORD = -65536; // ff ff in bytes 10 and 11, read little-endian

/** Sixteen address bytes as four words in memory order, which compare without a loop. */
export class Gid {
  /** The interface of a link-local address, as in `fe80::2%eth0`. It takes no part in comparisons. */
  zone: string | undefined = undefined;

  constructor(
    public word0 = 0,
    public word1 = 0,
    public word2 = 0,
    public word3 = 0,
  ) {}

  static fromBytes(bytes: ArrayLike<number>): Gid {
    return new Gid(...new Int32Array(Uint8Array.from(bytes).buffer));
  }

  /** From IPv6 form, or from a dotted IPv4 address. */
  static parse(text: string): Gid | undefined {
    if (text.length > 64) return undefined;
    const [, address, zone] = /^([^%]*)(?:%([^%\s/]+))?$/.exec(text) ?? [];
    if (address !== undefined && ipaddr.IPv6.isValid(address))
      return Object.assign(Gid.fromBytes(ipaddr.IPv6.parse(address).toByteArray()), { zone });
    if (!ipaddr.IPv4.isValidFourPartDecimal(text)) return undefined;
    return Gid.fromIpv4(ipaddr.IPv4.parse(text).toByteArray());
  }

  static fromIpv4(bytes: ArrayLike<number>): Gid {
    return new Gid(
      0,
      0,
      MAPPED_PREFIX_WORD,
      bytes[0] | (bytes[1] << 8) | (bytes[2] << 16) | (bytes[3] << 24),
    );
  }

  get isIpv4(): boolean {
    return this.word0 === 0 && this.word1 === 0 && this.word2 === MAPPED_PREFIX_WORD;
  }

  get isMulticast(): boolean {
    return this.isIpv4 ? (this.word3 & 0xf0) === 0xe0 : (this.word0 & 0xff) === 0xff;
  }

  /** In fe80::/10, where an address needs a zone. */
  get isLinkLocal(): boolean {
    return (this.word0 & 0xc0ff) === 0x80fe;
  }

  get isUnspecified(): boolean {
    return this.word3 === 0 && (this.isIpv4 || (this.word0 | this.word1 | this.word2) === 0);
  }

  equals(other: Gid): boolean {
    return (
      this.word3 === other.word3 &&
      this.word2 === other.word2 &&
      this.word1 === other.word1 &&
      this.word0 === other.word0
    );
  }

  copy(): Gid {
    return new Gid(this.word0, this.word1, this.word2, this.word3);
  }

  read(words: Int32Array, at: number): void {
    this.word0 = words[at];
    this.word1 = words[at + 1];
    this.word2 = words[at + 2];
    this.word3 = words[at + 3];
  }

  write(words: Int32Array, at: number): void {
    words[at] = this.word0;
    words[at + 1] = this.word1;
    words[at + 2] = this.word2;
    words[at + 3] = this.word3;
  }

  toBytes(): Uint8Array {
    return new Uint8Array(Int32Array.of(this.word0, this.word1, this.word2, this.word3).buffer);
  }

  /** As an IP address: dotted for IPv4, and with its zone. */
  toAddress(): string {
    return this.zone === undefined ? this.format() : `${this.format()}%${this.zone}`;
  }

  toString(): string {
    return this.isIpv4 ? `::ffff:${this.format()}` : this.format();
  }

  private format(): string {
    return ipaddr.fromByteArray([...this.toBytes().subarray(this.isIpv4 ? 12 : 0)]).toString();
  }
}
