// Calls made by a process that has run out of something. Each routine returns the codes of the errors that it got.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { alloc, connect, listen, open_device, SendFlags, WrOpcode } from 'soft-rdma';
import { succeed } from '../host/routines.js';
import { Side } from '../host/side.js';

const MIB = 2 ** 20;
const LOOPBACK = { address: '127.0.0.1', udp_port: 0 };

async function outcomes(calls, beforeEach) {
  const codes = {};
  for (const [name, call] of Object.entries(calls)) {
    beforeEach?.();
    try {
      await call();
      codes[name] = 'done';
    } catch (error) {
      codes[name] = error.name === 'VerbsError' ? error.code : error.stack;
    }
  }
  return codes;
}

/** Sets soft limits of this process. */
function limit(limits) {
  const flags = Object.entries(limits).map(([name, value]) => `--${name}=${value}:`);
  execFileSync('prlimit', [`--pid=${process.pid}`, ...flags]);
}

function usedBytes(name) {
  return 1024 * readFileSync('/proc/self/status', 'utf8').match(new RegExp(`${name}:\\s*(\\d+)`))[1];
}

function takeDescriptors(spare) {
  const taken = [];
  try {
    for (;;) taken.push(openSync('/dev/null'));
  } catch (error) {
    if (error.code !== 'EMFILE') throw error;
  }
  for (const fd of taken.splice(0, spare)) closeSync(fd);
  return () => taken.forEach((fd) => closeSync(fd));
}

async function sendToSelf(side, attr) {
  const qp = side.createQp();
  qp.connect(qp.endpoint(), attr);
  qp.post_recv({});
  await succeed(side, qp, { opcode: WrOpcode.SEND });
  await side.cq.next();
}

export function withoutMemory(side, endpoint) {
  const { device, pd, cq } = side;
  const { max_cqe, max_qp_wr, max_sge, max_inline_data } = device.query_device();
  const srq = pd.create_srq({ max_wr: 1, max_sge });
  const cap = { max_send_wr: max_qp_wr, max_recv_wr: max_qp_wr, max_recv_sge: max_sge, max_inline_data };
  const [deep, linked] = [side.createQp({ cap }), side.createQp({ cap })];
  deep.connect(deep.endpoint());
  linked.connect(endpoint);
  // Each call that is to fail needs 16 MiB or more.
  const leave12MiB = () =>
    limit({ data: usedBytes('VmData') + 12 * MIB, as: usedBytes('VmSize') + 1024 * MIB });
  function leaveLittle() {
    leave12MiB();
    // Before an allocation fails, V8 frees what it can and tries again. So it must have nothing left to free.
    assert.throws(() => new ArrayBuffer(512 * MIB), RangeError);
    leave12MiB();
  }
  return outcomes(
    {
      alloc: () => alloc(2048 * MIB),
      create_cq: () => device.create_cq(max_cqe),
      resize_cq: () => cq.resize_cq(max_cqe),
      create_qp: () => side.createQp({ cap }),
      create_srq: () => pd.create_srq({ max_wr: max_qp_wr, max_sge }),
      modify_srq: () => srq.modify_srq({ max_wr: max_qp_wr }),
      post_send: () =>
        deep.post_send({ opcode: WrOpcode.SEND, send_flags: SendFlags.INLINE, sg_list: [Buffer.of(1)] }),
      close: () => linked.close(),
      'a small transfer': () => sendToSelf(side),
    },
    leaveLittle,
  );
}

export async function withoutDescriptors(side, endpoint, path) {
  const qp = side.createQp();
  const giveBack = takeDescriptors(0);
  const codes = await outcomes({
    alloc: () => alloc(32 * MIB),
    address: () => open_device(LOOPBACK),
    capture: () => open_device({ capture: path }),
    endpoint: () => qp.endpoint(),
    'qp.connect': () => qp.connect(endpoint),
    listen: () => listen({ path }),
    connect: () => connect({ path }),
    wait: () =>
      side.cq
        .ready({ signal: AbortSignal.timeout(10) })
        .catch((error) => error.name === 'TimeoutError' || Promise.reject(error)),
  });
  giveBack();
  return { ...codes, ...(await outcomes({ afterwards: () => qp.connect(endpoint) })) };
}

/** Has a connection made and used with only so many descriptors to spare. */
export async function withFewDescriptors(_, spare, path) {
  const giveBack = takeDescriptors(spare);
  const opened = [];
  const keep = (object) => (opened.push(object), object);
  const { exchange } = await outcomes({
    async exchange() {
      const listener = keep(await listen({ path }));
      const client = keep(await connect({ path, timeout: 300 }));
      await client.send(Buffer.from('hello'));
      await keep(await listener.accept()).recv();
    },
  });
  await Promise.allSettled(opened.map((object) => object.close()));
  giveBack();
  return exchange;
}

export function withoutDisk(_, capture) {
  process.on('SIGXFSZ', () => {});
  const side = new Side({ ...LOOPBACK, capture });
  limit({ fsize: 100 });
  return outcomes({
    open: () => open_device({ capture: '/dev/full' }),
    traffic: () => sendToSelf(side, { route: 'udp' }),
    close: () => side.close(),
    'close again': () => side.close(),
  });
}
