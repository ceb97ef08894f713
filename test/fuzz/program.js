// Plays a program against the device of `soft-rdma run`, in place of the preloaded library and rdma-core.
import { readFileSync } from 'node:fs';
import { native } from '../../dist/base/native.js';
import { Channel } from '../../dist/links/channel.js';

const [HELLO, OPEN, NAME, COMMAND, WAKE] = [1, 3, 4, 5, 6];
const [RUNG, BELLS] = [16, 17];
const MEMORY_BYTES = 0x7000;
/** The part of the memory that may be registered. */
export const USABLE = { offset: 0x1000, length: 0x5000 };

export const words = (...values) => Buffer.from(Uint32Array.from(values).buffer);

/** Memory whose address is known. */
function mapMemory() {
  const bytes = Buffer.from(native.mapSparseFile(native.createSparseFile(MEMORY_BYTES), 0, MEMORY_BYTES));
  const ranges = readFileSync('/proc/self/maps', 'utf8').matchAll(/^(\w+)-(\w+) .*soft-rdma-run/gm);
  const [, start] = [...ranges].find(
    ([, from, to]) => parseInt(to, 16) - parseInt(from, 16) === MEMORY_BYTES,
  );
  return { bytes, address: parseInt(start, 16) };
}

export const memory = mapMemory();

export class FakeProgram {
  #held = [];
  #lastFd = 100;

  constructor(name) {
    this.channel = Channel.connect(`\0${name}`);
  }

  async hello(folder) {
    const { fd } = await this.exchange(Buffer.concat([words(HELLO, 0, 0), Buffer.from(folder)]));
    this.page = new Int32Array(native.mapSparseFile(fd, 0, 4096));
  }

  exchange(message) {
    return new Promise((resolve, reject) => {
      this.channel.onEnd = () => reject(new Error('the device hung up'));
      this.channel.onMessage = (bytes, fd) => {
        const reply = Buffer.from(bytes);
        if (fd >= 0) this.#held.push(fd);
        const [address, length] = [16, 24].map((at) => Number(reply.readBigUInt64LE(at)));
        const [error, file, need] = [reply.readInt32LE(0), reply.readUInt32LE(4), reply[9]];
        resolve({ error, file, need, address, length, data: reply.subarray(32), fd });
      };
      this.channel.send(message);
    });
  }

  /** Gives the file of a reply a number, which is `name` in the result. */
  async adopt(reply) {
    const name = ++this.#lastFd;
    await this.exchange(words(NAME, name, reply.file));
    return { ...reply, name };
  }

  async open(kind) {
    return this.adopt(await this.exchange(words(OPEN, 0, kind)));
  }

  /** The device shares our process, so it is told that nothing but the usable memory is mapped. */
  async write(name, command) {
    const reply = await this.exchange(Buffer.concat([words(COMMAND, name, 0), command]));
    if (reply.need === 0) return reply;
    const offset = reply.address - memory.address - USABLE.offset;
    const found = offset >= 0 && offset + reply.length <= USABLE.length;
    const fetched = Buffer.alloc(reply.need === 3 && found ? reply.length : 0, 1);
    const header = words(COMMAND | ((found ? 1 : 2) << 8) | (fetched.length << 16), name, 0);
    return this.exchange(Buffer.concat([header, command, fetched]));
  }

  ringAll() {
    this.page.fill(-1, BELLS, BELLS + 32);
    Atomics.store(this.page, RUNG, -1);
    this.channel.send(words(WAKE, 0, 0));
  }

  close() {
    this.channel.close();
    for (const fd of this.#held) native.close(fd);
  }
}
