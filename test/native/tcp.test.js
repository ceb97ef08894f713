import { once } from 'node:events';
import net from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { failed, owned } from './net-support.js';

async function connection() {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const near = net.connect(server.address().port, '127.0.0.1');
  const [[far]] = await Promise.all([once(server, 'connection'), once(near, 'connect')]);
  const fd = owned(native.tcpDuplicate(Reflect.get(near, '_handle').fd, 0, 0, 0, 0));
  onTestFinished(() => void far.destroy());
  near.destroy();
  server.close();
  return { fd, far };
}

test('bytes go from a range, or from pieces', async () => {
  const { fd, far } = await connection();
  expect(native.tcpSend(fd, Buffer.from('_ab_'), 1, 3)).toBe(2);
  expect(native.tcpSendPieces(fd, [Buffer.from('c'), Buffer.alloc(0), Buffer.from('de')])).toBe(3);
  expect(native.tcpReceive(fd, Buffer.alloc(1), 0, 1)).toBe(failed.EAGAIN);
  native.tcpShutDown(fd, false);
  expect(String(Buffer.concat(await far.toArray()))).toBe('abcde');
});

test('wrong arguments touch nothing', async () => {
  const { fd } = await connection();
  const bytes = new Uint8Array(8);
  for (const transfer of [native.tcpSend, native.tcpReceive]) {
    for (const wrong of [
      [1, bytes, 0, 8],
      [fd, bytes, 0, 9],
      [fd, bytes, 4, 4],
      [fd, bytes, -1, 4],
      [fd, new Uint16Array(8), 0, 8],
      [fd],
    ])
      expect(() => transfer(...wrong)).toThrow(RangeError);
  }
  expect(() => native.tcpSendPieces(fd, ['text'])).toThrow(TypeError);
  expect(() =>
    native.tcpSendPieces(
      fd,
      Array.from({ length: 65 }, () => bytes),
    ),
  ).toThrow(RangeError);
  expect(() => native.tcpState(fd, new Int32Array(5))).toThrow(RangeError);
  expect(native.tcpDuplicate(-1, 0, 0, 0, 0)).toBe(failed.EBADF);

  const detach = () => structuredClone(new Uint8Array(1), { transfer: [bytes.buffer] });
  expect(native.tcpSendPieces(fd, Object.defineProperty([bytes], 1, { get: detach }))).toBe(1);
});
