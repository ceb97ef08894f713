// Ways to copy, by turns on the same addresses in one thread. Sources and destinations both walk their buffers.
import { Access, alloc, open_device, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { inTurn } from '../harness/compare.js';
import { Stopwatch } from '../harness/timing.js';
import { fillPattern, listFor } from '../harness/workload.js';
import { failure } from '../../dist/cli/loops.js';
import { useEverything } from './use-everything.js';

const LINE_WORDS = 16;

/** Where the next message comes from and goes. All ways share it, so none finds another's bytes in the cache. */
class Walk {
  from = 0;
  to = 0;

  constructor({ size, sourceBytes, destinationBytes }) {
    this.size = size;
    this.source = alloc(sourceBytes);
    this.destination = alloc(destinationBytes).fill(0);
    fillPattern(this.source);
  }

  next() {
    const { size } = this;
    this.from = this.from + 2 * size > this.source.length ? 0 : this.from + size;
    this.to = this.to + 2 * size > this.destination.length ? 0 : this.to + size;
  }

  /** Has `copy` move `count` messages into wiped memory, and compares the first. */
  verify(copy, count) {
    const sent = this.source.subarray(this.from, this.from + this.size);
    const landed = this.destination.subarray(this.to, this.to + this.size).fill(0);
    copy(count);
    if (!landed.equals(sent)) throw new Error('wrong data arrived');
  }
}

function bufferCopies(walk) {
  const { source, destination, size } = walk;
  return (count) => {
    for (let i = 0; i < count; i++, walk.next())
      source.copy(destination, walk.to, walk.from, walk.from + size);
  };
}

function writes(walk, mode, list) {
  const device = open_device(mode === 'adaptive' ? {} : { copy: { mode } });
  const pd = device.alloc_pd();
  const cq = device.create_cq(list);
  const [qp, target] = [0, 1].map(() => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq }));
  qp.connect(target.endpoint());
  target.connect(qp.endpoint());
  const source = pd.reg_mr(walk.source, 0);
  const { addr, rkey } = pd.reg_mr(walk.destination, Access.LOCAL_WRITE | Access.REMOTE_WRITE).remote();
  const sourceAddr = source.addr;
  const requests = Array.from({ length: list }, () => {
    const sg_list = [source.sge(0, walk.size)];
    return { wr_id: 0, opcode: WrOpcode.RDMA_WRITE, sg_list, remote_addr: addr, rkey };
  });
  const wcs = [];
  return (count) => {
    for (let posted = 0; posted < count; posted += list) {
      for (let i = 0; i < list; i++, walk.next()) {
        requests[i].sg_list[0].addr = sourceAddr + walk.from;
        requests[i].remote_addr = addr + walk.to;
      }
      qp.post_send(requests);
      for (let pending = list; pending > 0;) {
        const taken = cq.poll_into(wcs, list);
        for (let i = 0; i < taken; i++) if (wcs[i].status !== WcStatus.SUCCESS) throw failure(wcs[i]);
        pending -= taken;
      }
    }
  };
}

/** A table whose cache lines form one random cycle, so that each read waits for the one before. */
class HotTable {
  at = 0;
  reads = 0;
  milliseconds = 0;

  constructor(tableBytes) {
    const words = new Int32Array(tableBytes / 4);
    this.words = words;
    this.lines = words.length / LINE_WORDS;
    for (let i = 0; i < words.length; i += LINE_WORDS) words[i] = i;
    for (let line = this.lines - 1; line > 0; line--) {
      const [i, j] = [line * LINE_WORDS, Math.floor(Math.random() * line) * LINE_WORDS];
      [words[i], words[j]] = [words[j], words[i]];
    }
  }

  /** Reads every line once. */
  read() {
    const { words, lines } = this;
    const start = performance.now();
    let { at } = this;
    for (let i = 0; i < lines; i++) at = words[at];
    this.at = at;
    this.reads += lines;
    this.milliseconds += performance.now() - start;
  }

  /** Nanoseconds a read since the last call. */
  lap() {
    const ns = (this.milliseconds * 1e6) / this.reads;
    this.milliseconds = this.reads = 0;
    return ns;
  }
}

/**
 * `ways` are copy modes, 'Buffer.copy' or 'none'. Gives each one's figure in each round: messages a second or,
 * with `tableBytes`, nanoseconds a read of a table that is read through after each `burst` messages.
 */
export async function measure(spec) {
  const { ways, rounds, timing, tableBytes, burst } = spec;
  if (spec.usesEverything) await useEverything(spec.cpus[0]);
  const walk = new Walk(spec);
  const list = spec.list ?? Math.min(listFor(spec.size), burst ?? Infinity);
  const table = tableBytes && new HotTable(tableBytes);
  const entrants = ways.map((way) => {
    const copy =
      way === 'none' ? () => {} : way === 'Buffer.copy' ? bufferCopies(walk) : writes(walk, way, list);
    const copyAndRead = (count) => {
      for (let i = 0; i < count; i++) {
        copy(burst);
        table.read();
      }
    };
    return {
      way,
      copy,
      stopwatch: table ? new Stopwatch(copyAndRead) : new Stopwatch(copy, list),
      samples: [],
      collections: 0,
    };
  });
  for (const { copy, stopwatch } of entrants) {
    copy(Math.ceil(spec.destinationBytes / spec.size / list) * list);
    await stopwatch.warm(timing.warmSeconds);
  }
  for (let round = 0; round < rounds; round++) {
    for (const entrant of inTurn(entrants, round)) {
      const { stopwatch, samples } = entrant;
      // Until the cache holds what this way leaves in it.
      await stopwatch.warm(timing.seconds / 2);
      table?.lap();
      const { count, seconds, collections } = await stopwatch.time(timing.seconds);
      entrant.collections += collections;
      samples.push(table ? table.lap() : count / seconds);
    }
  }
  for (const { way, copy } of entrants) if (way !== 'none') walk.verify(copy, list);
  return entrants.map(({ way, samples, collections }) => ({ way, samples, collections }));
}
