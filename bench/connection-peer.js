// The receiving side of bench/connections.js, in a child process or a Worker.
import { parentPort } from 'node:worker_threads';
import { CONTENDERS } from './connection-contenders.js';
import { everyBytes, payload, REPLY_BYTES } from './connection-work.js';

const { name, path, groupBytes } = JSON.parse(process.argv[2]);
const reply = payload(REPLY_BYTES);
let side;
const onBytes = everyBytes(groupBytes, () => void side.send(reply));
const listening = await CONTENDERS.find((contender) => contender.name === name).listen(path, onBytes);
const tell = (message) => (parentPort ? parentPort.postMessage(message, []) : process.send(message));
tell(listening.address);
process.on('disconnect', () => process.exit());
side = await listening.side;
