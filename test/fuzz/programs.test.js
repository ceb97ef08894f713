// What a program can write to the device of `soft-rdma run`: commands, and its rings. Each starts out sound, and
// then has words replaced. The device has to answer, stay within registered memory, and serve the next program.
import { randomUUID } from 'node:crypto';
import { constants, tmpdir } from 'node:os';
import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { Channel } from '../../dist/links/channel.js';
import * as cm from '../../dist/uverbs/abi/cm.js';
import * as verbs from '../../dist/uverbs/abi/verbs.js';
import { DeviceServer } from '../../dist/uverbs/server.js';
import { fuzzOptions, fuzzTimeout } from './options.js';
import { FakeProgram, memory, USABLE, words } from './program.js';

const NAME = `soft-rdma-fuzz-${randomUUID()}`;
const GID = Buffer.from('00000000000000000000ffff7f000001', 'hex');
const ADDRESS = Buffer.from('02001c067f000001'.padEnd(56, '0'), 'hex');
const GROUP = Buffer.from('02000000ef010203'.padEnd(56, '0'), 'hex');
const START = memory.address + USABLE.offset;
const [LOW, HIGH] = [START % 2 ** 32, Math.floor(START / 2 ** 32)];
const [PRODUCER, CONSUMER, ENTRIES] = [32, 64, 96];
const VECTOR = { dgid: GID, is_global: 1, port_num: 1 };

const runs = [];

beforeAll(async () => {
  void new DeviceServer(NAME, () => {});
  for (const faults of [undefined, { duplicate: 0.1 }]) {
    const channel = Channel.connect(`\0${NAME}`);
    channel.send(Buffer.from(JSON.stringify({ start: { seed: 1, faults, quiet: true, tmpdir: tmpdir() } })));
    const answer = await new Promise(
      (resolve) => (channel.onMessage = (bytes) => resolve(Buffer.from(bytes))),
    );
    runs.push({ channel, ...JSON.parse(answer) });
  }
});

afterAll(async () => {
  for (const { channel } of runs) channel.close();
  await new Promise((resolve) => setTimeout(resolve, 100));
});

const plain = (number, body = words(), responseWords = 0) =>
  Buffer.concat([words(number, responseWords << 16), responseWords ? words(8, 0) : words(), body]);
const extended = (number, body) =>
  Buffer.concat([words(2 ** 31 + number, 8 << 16, 8, 0, 4 << 16, 0), body, Buffer.alloc(16)]);
const cmCommand = (number, body) => Buffer.concat([words(number, 400 << 16), body]);

/** Two connected RC queue pairs, one on an SRQ, a UD one, and a connection request. Keeps the commands that it used. */
async function makeScene(program) {
  const [device, manager] = [await program.open(1), await program.open(2)];
  const commands = [];
  const rings = [];
  const writeTo = (file) => async (command) => {
    const reply = await program.write(file.name, command);
    expect(reply.error, command.toString('hex')).toBe(0);
    commands.push([file.name, command]);
    return Object.assign(reply, { word: (index) => reply.data.readUInt32LE(4 * index) });
  };
  const [write, writeCm] = [writeTo(device), writeTo(manager)];
  const map = ({ data }, at) => {
    const { offset, size } = verbs.MMINFO.read(data.subarray(at));
    const ring = new Int32Array(native.mapSparseFile(device.fd, Number(offset), size));
    rings.push(Object.assign(ring, { log2Words: ring[0] - 2 }));
    return ring;
  };

  await program.adopt(await write(plain(0, words(), 2)));
  const channel = await program.adopt(await write(plain(17, words(), 1)));
  const pd = (await write(plain(3, words(), 1))).word(0);
  const cqBody = verbs.CREATE_CQ.encode({ cqe: 31, comp_channel: channel.name });
  const made = await write(plain(18, cqBody, 6));
  const [cq, completions] = [made.word(0), map(made, 8)];
  const region = { start: START, length: USABLE.length, hca_va: START, pd_handle: pd, access_flags: 31 };
  const mr = await write(plain(9, verbs.REG_MR.encode(region), 3));
  const mw = await write(plain(14, words(pd, 2), 2));
  const ah = (await write(plain(5, verbs.CREATE_AH.encode({ pd_handle: pd, attr: VECTOR }), 3))).word(0);
  const srq = await write(plain(32, verbs.CREATE_SRQ.encode({ pd_handle: pd, max_wr: 7, max_sge: 2 }), 10));
  const shared = map(srq, 16);
  const qps = [];
  const cap = { max_send_wr: 7, max_recv_wr: 7, max_send_sge: 2, max_recv_sge: 2 };
  const init = { pd_handle: pd, send_cq_handle: cq, recv_cq_handle: cq, srq_handle: srq.word(0), ...cap };
  for (const [qp_type, is_srq] of [
    [2, 0],
    [2, 1],
    [4, 0],
  ]) {
    const qp = await write(plain(24, verbs.CREATE_QP.encode({ ...init, qp_type, is_srq }), 16));
    qps.push({
      handle: qp.word(0),
      qpn: qp.word(1),
      receives: is_srq ? shared : map(qp, 32),
      sends: map(qp, 48),
    });
  }
  for (const [index, { handle }] of qps.entries()) {
    const masks = index < 2 ? [0x39, 0x129181, 0x12e01] : [0x71, 1, 0x10001];
    const attr = {
      qp_handle: handle,
      dest: VECTOR,
      dest_qp_num: qps[index ^ 1]?.qpn,
      qp_access_flags: 15,
      port_num: 1,
    };
    const limits = {
      path_mtu: 1,
      max_rd_atomic: 1,
      max_dest_rd_atomic: 1,
      min_rnr_timer: 1,
      timeout: 14,
      rnr_retry: 1,
    };
    for (const [step, attr_mask] of masks.entries())
      await write(plain(26, verbs.MODIFY_QP.encode({ ...attr, ...limits, attr_mask, qp_state: step + 1 })));
  }

  const ids = [];
  for (const ps of [0x106, 0x106, 0x111])
    ids.push((await writeCm(cmCommand(0, cm.CREATE_ID.encode({ uid: 1, ps })))).word(0));
  await writeCm(cmCommand(2, cm.BIND_IP.encode({ id: ids[0], addr: ADDRESS })));
  await writeCm(cmCommand(7, words(ids[0], 1)));
  for (const id of ids.slice(1)) {
    await writeCm(cmCommand(3, cm.RESOLVE_IP.encode({ id, dst_addr: ADDRESS })));
    await writeCm(cmCommand(4, words(id)));
    await writeCm(cmCommand(6, cm.CONNECT.encode({ id })));
  }

  const handles = [pd, cq, mr.word(0), mw.word(0), ah, srq.word(0), ...qps.map(({ handle }) => handle)];
  const others = [
    ...[4, 8, 13, 16].flatMap((number) => handles.map((handle) => plain(number, words(handle)))),
    ...[2, 19, 20, 25, 27, 34, 35].flatMap((number) =>
      handles.map((handle) => plain(number, words(handle, 3), 40)),
    ),
    ...[30, 31].map((number) => plain(number, Buffer.concat([Buffer.alloc(16, 0xff), words(qps[2].handle)]))),
    ...[1, 2, 4, 7].map((flags) =>
      plain(11, verbs.REREG_MR.encode({ ...region, mr_handle: mr.word(0), flags }), 2),
    ),
    ...[0, 4, 6].map((qp_state) =>
      plain(26, verbs.MODIFY_QP.encode({ qp_handle: qps[0].handle, attr_mask: 1, qp_state })),
    ),
    plain(28, words(qps[0].handle, 0), 1),
    plain(33, words(srq.word(0), 3, 20, 2, 8, 0)),
    extended(1, words()),
    extended(18, cqBody),
    extended(24, verbs.CREATE_QP.encode({ ...init, qp_type: 3 })),
  ];
  // The listener's child has the next number.
  const cmOthers = [...ids, ids[2] + 1].flatMap((id) => [
    ...[1, 5, 11, 17].map((number) => cmCommand(number, words(8, 0, id, 2))),
    ...[10, 15].map((number) => cmCommand(number, words(id, 4))),
    cmCommand(8, cm.ACCEPT.encode({ uid: 1, id, conn_param: { valid: 1 } })),
    cmCommand(9, cm.REJECT.encode({ id })),
    cmCommand(12, words(8, 0)),
    cmCommand(14, cm.SET_OPTION.encode({ optval: START, id, optlen: 1 })),
    cmCommand(16, cm.JOIN_IP.encode({ id, addr: GROUP })),
    cmCommand(18, words(8, 0, id, manager.name)),
  ]);
  commands.push(
    ...others.map((command) => [device.name, command]),
    ...cmOthers.map((command) => [manager.name, command]),
  );
  const known = [
    ...handles,
    ...ids,
    mr.word(1),
    mw.word(1),
    ...qps.map(({ qpn }) => qpn),
    channel.name,
    LOW,
    HIGH,
  ];
  return { program, commands, rings, qps, completions, known, ah, key: mr.word(1), windowKey: mw.word(1) };
}

const value = fc.oneof(
  fc.nat(40),
  fc.constantFrom(-1, 255, 256, 0xffff, 2 ** 31 - 1, 2 ** 31, 2 ** 21, LOW - 1, LOW + USABLE.length - 4),
  fc.integer(),
  fc.record({ known: fc.nat(30) }),
);
const changes = fc.array(fc.tuple(fc.nat(80), value), { maxLength: 3 });

function spoil({ known }, array, edits) {
  for (const [at, given] of edits)
    array[at % array.length] = given.known === undefined ? given : known[given.known % known.length];
  return array;
}

function append(ring, entry) {
  ring.set(entry, ENTRIES + ((ring[PRODUCER] & 7) << ring.log2Words));
  ring[PRODUCER] = (ring[PRODUCER] + 1) & 7;
}

function sendEntry({ qps, key, windowKey, ah }, qp, opcode, length) {
  const entry = new Int32Array(60);
  const target =
    qp === 2
      ? [qps[2].qpn, 0, 0, ah]
      : opcode === 8
        ? [LOW, HIGH, 64, 0, key, windowKey, windowKey + 1, 6]
        : [LOW + 8192, HIGH, key, 0, 0, 0, key];
  entry.set([7, 0, 0, opcode, 2, windowKey, ...target]);
  entry.set([length, 0, 0, 1, 0, 0, LOW, HIGH, length, key], 46);
  return entry;
}

const STEPS = {
  async command(scene, { pick, edits, cut }) {
    const [name, command] = scene.commands[pick % scene.commands.length];
    const padded = Uint8Array.from(Buffer.concat([command], Math.ceil(command.length / 4) * 4));
    const spoilt = Buffer.from(spoil(scene, new Int32Array(padded.buffer), edits).buffer);
    // The device gives this only for a fault of its own.
    expect((await scene.program.write(name, spoilt.subarray(0, cut ?? undefined))).error).not.toBe(
      constants.errno.EIO,
    );
  },
  async request(scene, { edits }) {
    const request = Buffer.from(spoil(scene, Int32Array.of(4, 101, 1), edits).buffer);
    if (request[0] !== 6) expect((await scene.program.exchange(request)).error).not.toBe(constants.errno.EIO);
  },
  send(scene, { pick, edits, cut }) {
    const qp = pick % 3;
    append(scene.qps[qp].sends, spoil(scene, sendEntry(scene, qp, (pick >> 2) % 16, cut ?? 8), edits));
    scene.program.ringAll();
  },
  receive(scene, { pick, edits }) {
    const entry = Int32Array.of(9, 0, 0, 0, 0, 0, 0, 1, 0, 0, LOW + 4096, HIGH, 4096, scene.key, 0, 0, 0, 0);
    append(scene.qps[pick % 3].receives, spoil(scene, entry, edits));
  },
  index(scene, { pick, edits }) {
    const ring = scene.rings[pick % scene.rings.length];
    for (const [at, given] of edits) spoil(scene, ring, [[[0, 1, PRODUCER, CONSUMER][at % 4], given]]);
    scene.program.ringAll();
  },
};

function fuzz(kinds, quickRuns) {
  const step = fc.record({
    kind: fc.constantFrom(...kinds),
    pick: fc.nat(999),
    edits: changes,
    cut: fc.option(fc.nat(600), { freq: 2 }),
  });
  const property = fc.asyncProperty(
    fc.nat(1),
    fc.array(step, { maxLength: 40, size: 'max' }),
    async (run, steps) => {
      const program = new FakeProgram(NAME);
      memory.bytes.fill(0x5a);
      try {
        await program.hello(runs[run].folder);
        const scene = await makeScene(program);
        // Whatever the last program did, this one is served.
        memory.bytes[USABLE.offset] = 1;
        STEPS.send(scene, { pick: 0, edits: [] });
        while (Atomics.load(scene.completions, PRODUCER) === 0) await program.exchange(words(4, 0, 0));
        expect([scene.completions[ENTRIES + 2], memory.bytes[USABLE.offset + 8192]]).toEqual([0, 1]);

        for (const { kind, ...details } of steps) await STEPS[kind](scene, details);
        await program.exchange(words(4, 0, 0));
        const outside = Buffer.concat([
          memory.bytes.subarray(0, USABLE.offset),
          memory.bytes.subarray(USABLE.offset + USABLE.length),
        ]);
        expect(outside.every((byte) => byte === 0x5a)).toBe(true);
      } finally {
        program.close();
      }
    },
  );
  return fc.assert(property, fuzzOptions(quickRuns));
}

test("a program's commands", fuzzTimeout, () =>
  fuzz(['command', 'command', 'command', 'request', 'send'], 60),
);

test("a program's rings", fuzzTimeout, () => fuzz(['send', 'send', 'receive', 'index', 'command'], 60));
