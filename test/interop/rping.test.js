// rping's client names a buffer, which the server READs; then it names another, to which the server WRITEs that text.
// The server answers each time with a SEND. So rping on either side sees what our memory held.
import { Access, alloc, connectQp, listenQp, open_device, QpState, QpType } from 'soft-rdma';
import { SendFlags, WcOpcode, WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, onTestFinished, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { inGuest, IPV4, IPV6, losePackets, untilInGuest } from './guest.js';
import { captureFile, decodeCapture } from './tshark.js';

const RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ;
const RECORD_BYTES = 16;
const TEXT_BYTES = 30_000;
const [REQ, MRA, REJ, REP, RTU, DREQ, DREP] = [0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16];

let nextPort = 7174;

class Pinger {
  capture = captureFile();

  constructor(address) {
    this.device = open_device({ address, capture: this.capture });
    onTestFinished(() => this.device.close());
    const pd = this.device.alloc_pd();
    this.cq = this.device.create_cq(16);
    const cap = { max_send_wr: 8, max_recv_wr: 1, max_inline_data: RECORD_BYTES };
    this.qp = pd.create_qp({ qp_type: QpType.RC, send_cq: this.cq, recv_cq: this.cq, cap });
    this.qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qp_access_flags: RIGHTS });
    [this.inbox, this.outbox, this.text, this.echo] = [
      RECORD_BYTES,
      RECORD_BYTES,
      TEXT_BYTES,
      TEXT_BYTES,
    ].map((length) => {
      const bytes = alloc(length);
      return { bytes, mr: pd.reg_mr(bytes, RIGHTS) };
    });
    this.postReceive();
  }

  postReceive() {
    this.qp.post_recv({ sg_list: [this.inbox.mr.sge()] });
  }

  /** The next completion, other than those of SENDs. */
  async complete(opcode) {
    let wc;
    do wc = await this.cq.next();
    while (wc.status === WcStatus.SUCCESS && wc.opcode === WcOpcode.SEND);
    expect(wc).toMatchObject({ status: WcStatus.SUCCESS, opcode });
    return wc;
  }

  /** Names a buffer to the peer. */
  send({ bytes, mr }) {
    const { addr, rkey } = mr.remote();
    const record = this.outbox.bytes;
    record.writeBigUInt64BE(BigInt(addr), 0);
    record.writeUInt32BE(rkey, 8);
    record.writeUInt32BE(bytes.length, 12);
    const send_flags = SendFlags.SIGNALED | SendFlags.INLINE;
    this.qp.post_send({ opcode: WrOpcode.SEND, sg_list: [this.outbox.mr.sge()], send_flags });
  }

  async receive() {
    expect(await this.complete(WcOpcode.RECV)).toMatchObject({ byte_len: RECORD_BYTES });
    const record = this.inbox.bytes;
    const buffer = { remote_addr: record.readBigUInt64BE(0), rkey: record.readUInt32BE(8) };
    this.postReceive();
    return buffer;
  }

  async ping(text) {
    this.text.bytes.write(`${text}\0`);
    for (const buffer of [this.text, this.echo]) {
      this.send(buffer);
      await this.receive();
    }
    expect(this.echo.bytes.toString()).toBe(`${text}\0`);
  }

  /** Gives the text. */
  async pong() {
    for (const name of ['RDMA_READ', 'RDMA_WRITE']) {
      this.qp.post_send({ opcode: WrOpcode[name], sg_list: [this.text.mr.sge()], ...(await this.receive()) });
      await this.complete(WcOpcode[name]);
      this.send(this.text);
    }
    return this.text.bytes.toString('latin1', 0, TEXT_BYTES - 1);
  }

  /** Closes the device, and gives the kinds of management message that it sent or received. */
  messagesSeen() {
    this.device.close();
    return decodeCapture(this.capture, 'infiniband.mad.attributeid');
  }
}

const printedTexts = ({ stdout }) => [...stdout.matchAll(/ping data: (.*)/g)].map(([, text]) => text);

describe.each([
  { family: IPV4, name: 'over IPv4', loss: 0, rounds: 3 },
  { family: IPV6, name: 'over IPv6', loss: 0, rounds: 3 },
  { family: IPV4, name: 'with 2% loss', loss: 2, rounds: 40 },
])('rping $name', ({ family, loss, rounds }) => {
  const rping = (role, address, port) =>
    inGuest('rping', role, '-a', address, '-p', port, '-S', TEXT_BYTES, '-C', rounds, '-v', '-V');

  async function expectWholeCall(pinger, { toHost, toGuest }) {
    expect(toHost + toGuest > 0).toBe(loss > 0);
    const seen = await pinger.messagesSeen();
    // Linux asks for patience if we repeat our REQ before rping has accepted it.
    seen.delete(MRA);
    // A lost RTU or DREP need not be made up for.
    if (loss) expect([...seen]).toEqual(expect.arrayContaining([REQ, REP, DREQ]));
    else expect(seen).toEqual(new Set([REQ, REP, RTU, DREQ, DREP]));
  }

  test('serves connectQp', async () => {
    const port = nextPort++;
    const server = rping('-s', family.guest, port);
    await untilInGuest(`rdma resource show cm_id | grep -q 'LISTEN.*:${port}'`, server);
    const dropped = losePackets(loss);
    const pinger = new Pinger(family.host);
    const connection = await connectQp(pinger.qp, { host: family.guest, port, attr: { timeout: 17 } });
    const texts = Array.from({ length: rounds }, (_, round) => ''.padEnd(TEXT_BYTES - 1, `round ${round};`));
    for (const text of texts) await pinger.ping(text);
    await connection.close();
    expect(printedTexts(await server.ended)).toEqual(texts);
    await expectWholeCall(pinger, dropped());
  });

  test('calls listenQp', async () => {
    const dropped = losePackets(loss);
    const pinger = new Pinger(family.host);
    const listener = await listenQp({ device: pinger.device, port: 0 });
    const client = rping('-c', family.host, listener.address().port);
    const serve = async () => {
      const connection = await (await listener.accept()).accept(pinger.qp);
      expect(connection.remoteAddress).toBe(family.guest);
      const texts = [];
      while (texts.length < rounds) texts.push(await pinger.pong());
      await connection.closed;
      return texts;
    };
    const [texts, [said]] = await Promise.all([serve(), succeed(client)]);
    expect(texts.map((text) => text.split(':')[0])).toEqual(texts.map((_, round) => `rdma-ping-${round}`));
    expect(printedTexts(said)).toEqual(texts);
    await expectWholeCall(pinger, dropped());
  });
});

test('Linux refuses connectQp on a port where nothing listens', async () => {
  const pinger = new Pinger(IPV4.host);
  await expect(connectQp(pinger.qp, { host: IPV4.guest, port: nextPort++ })).rejects.toMatchObject({
    code: 'ECONNREFUSED',
    message: expect.stringContaining('nothing listens'),
  });
  expect(await pinger.messagesSeen()).toEqual(new Set([REQ, REJ]));
});

test('rping learns that its request was rejected, or that nothing listens', async () => {
  const pinger = new Pinger(IPV4.host);
  const call = async (port) => (await inGuest('rping', '-c', '-a', IPV4.host, '-p', port).ended).output;
  expect(await call(nextPort++)).toContain('RDMA_CM_EVENT_REJECTED, error 8');
  const listener = await listenQp({ device: pinger.device, port: 0 });
  const said = call(listener.address().port);
  (await listener.accept()).reject();
  expect(await said).toContain('RDMA_CM_EVENT_REJECTED, error 28');
  expect(await pinger.messagesSeen()).toEqual(new Set([REQ, REJ]));
});
