// What runs in a peer: see peer.js.
import { parentPort } from 'node:worker_threads';
import { native } from '../../dist/base/native.js';
import { Side } from './side.js';

const { device, routines: url, user, refuseBarrier } = JSON.parse(process.argv[2]);
const routines = url ? await import(url) : {};
if (user !== undefined) {
  process.setgid(user);
  process.setuid(user);
}
// What the addon answers under a seccomp filter or an old kernel.
if (refuseBarrier) Object.assign(native, { enableBarrier: () => false, barrier: undefined });

const side = new Side(device);
const reply = (message) => (parentPort ? parentPort.postMessage(message, []) : process.send(message));

if (!parentPort) process.on('disconnect', () => process.exit());
(parentPort ?? process).on('message', async ({ id, name, args }) => {
  try {
    reply({ id, value: await (name in routines ? routines[name](side, ...args) : side[name](...args)) });
  } catch (error) {
    reply({ id, error: { name: error.name, message: error.message, stack: error.stack, code: error.code } });
  }
});
