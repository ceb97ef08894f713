import { execFileSync } from 'node:child_process';
import { fstatSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { failed, owned, uniqueName } from './net-support.js';
import { temporaryFolder } from '../support/folder.js';

const send = (fd, text, attachedFd = -1) => native.channelSend(fd, Buffer.from(text), attachedFd);

function receive(fd, room = 64) {
  const [into, attached] = [Buffer.alloc(room), new Int32Array(1)];
  const length = native.channelReceive(fd, into, attached);
  return [length > 0 ? into.toString('utf8', 0, length) : length, attached[0]];
}

function temporaryPath() {
  return join(temporaryFolder(), 'socket');
}

test.each([
  ['an abstract name', uniqueName],
  ['a path', temporaryPath],
])('messages keep their bounds over %s', (_, makeName) => {
  const name = makeName();
  const listener = owned(native.channelListen(name));
  expect(native.channelListen(name)).toBe(failed.EADDRINUSE);
  expect(native.channelAccept(listener)).toBe(failed.EAGAIN);
  const client = owned(native.channelConnect(name));
  const server = owned(native.channelAccept(listener));
  expect([send(client, 'one'), send(client, 'three')]).toEqual([3, 5]);
  expect([receive(server), receive(server), receive(server)]).toEqual([
    ['one', -1],
    ['three', -1],
    [failed.EAGAIN, -1],
  ]);
  expect(native.channelPeerIsUs(server)).toBe(true);
  for (const fd of [listener, client, server]) expect(closesOnExec(fd)).toBe(true);
});

function closesOnExec(fd) {
  const [, flags] = /flags:\s*(\d+)/.exec(readFileSync(`/proc/self/fdinfo/${fd}`, 'utf8'));
  return (parseInt(flags, 8) & 0o2000000) !== 0;
}

test('bad names are refused', () => {
  expect(native.channelConnect(uniqueName())).toBe(failed.ECONNREFUSED);
  expect(native.channelConnect(temporaryPath())).toBe(failed.ENOENT);
  for (const call of [native.channelListen, native.channelConnect]) {
    expect(call('/'.padEnd(108, 'x'))).toBe(failed.ENAMETOOLONG);
    expect(call('\0'.padEnd(109, 'x'))).toBe(failed.ENAMETOOLONG);
    expect(call('')).toBe(failed.EINVAL);
    expect(call(`${temporaryPath()}\0more`)).toBe(failed.EINVAL);
  }
});

test('a message carries a copy of a descriptor', () => {
  const [left, right] = native.channelPair().map(owned);
  const [near, far] = native.channelPair().map(owned);
  send(left, 'take this', far);
  const [text, copy] = receive(right);
  expect([text, fstatSync(owned(copy)).ino, closesOnExec(copy)]).toEqual([
    'take this',
    fstatSync(far).ino,
    true,
  ]);
  send(copy, 'through the copy');
  expect(receive(near)).toEqual(['through the copy', -1]);
});

test('a message that does not fit is an error, and leaks no descriptor', () => {
  const [left, right] = native.channelPair().map(owned);
  const [near, far] = native.channelPair();
  send(left, 'too long', far);
  native.close(far);
  expect(receive(right, 4)).toEqual([failed.EMSGSIZE, -1]);
  expect(native.channelHungUp(owned(near))).toBe(true);
});

test('a process that is out of descriptors still gets the message', () => {
  const script = `
    import { native } from '${new URL('../../dist/base/native.js', import.meta.url).href}';
    const [left, right] = native.channelPair();
    const attached = new Int32Array(1);
    const take = () => {
      native.channelSend(left, Buffer.from('hello'), left);
      return native.channelReceive(right, Buffer.alloc(9), attached);
    };
    let length;
    do length = take(); while (attached[0] >= 0);
    const result = [length, attached[0], native.channelPair()];
    native.close(left);
    native.close(right);
    console.log(JSON.stringify(result));`;
  const command = 'ulimit -n 64 && exec "$0" --input-type=module -e "$1"';
  const output = execFileSync('sh', ['-c', command, process.execPath, script], { encoding: 'utf8' });
  expect(JSON.parse(output)).toEqual([5, -1, failed.EMFILE]);
});

test('a peer that closes with messages unread still delivers its own, then end of file', () => {
  const [left, right] = native.channelPair();
  send(owned(left), 'never read');
  send(right, 'last words');
  expect(native.channelHungUp(left)).toBe(false);
  native.close(right);
  expect(native.channelHungUp(left)).toBe(true);
  expect([receive(left), receive(left)]).toEqual([
    ['last words', -1],
    [0, -1],
  ]);
  expect(send(left, 'anyone?')).toBe(failed.EPIPE);
});

test('a full channel refuses instead of blocking', () => {
  const [left] = native.channelPair().map(owned);
  let result;
  do result = send(left, 'x'.repeat(30_000));
  while (result > 0);
  expect(result).toBe(failed.EAGAIN);
});

test('only descriptors of this instance can be used', () => {
  const [left] = native.channelPair().map(owned);
  expect(() => send(1, 'text')).toThrow(RangeError);
  expect(() => send(left, 'text', 1)).toThrow(RangeError);
  expect(() => native.watch(1)).toThrow(RangeError);
  expect(() => native.channelReceive(left, Buffer.alloc(1), new Int32Array(0))).toThrow(RangeError);
  expect(send(left, '')).toBe(failed.EINVAL);
  native.close(1);
  expect(() => fstatSync(1)).not.toThrow();
});
