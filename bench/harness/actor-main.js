// What a process or Worker started by actors.js runs.
import { parentPort } from 'node:worker_threads';
import { pinThisThread } from './actors.js';

const [url, cpu] = process.argv.slice(2);
if (!parentPort) process.on('disconnect', () => process.exit());
else if (cpu !== undefined) pinThisThread(cpu);

const job = import(url);
const reply = parentPort ? parentPort.postMessage.bind(parentPort) : process.send.bind(process);
(parentPort ?? process).on('message', async ({ name, args }) => {
  try {
    reply({ value: await (await job)[name](...args) });
  } catch (error) {
    reply({ error: error.message });
  }
});
