// The far end of a `RemotePlace`. A thread that blocks cannot read a child's pipe, so a child is reached by way of a
// Worker that relays.
import { fork } from 'node:child_process';
import { isMainThread, workerData } from 'node:worker_threads';

if (isMainThread) {
  process.on('disconnect', () => process.exit());
  await serve(process, (message) => process.send(message));
} else {
  const { kind, port, bell } = workerData;
  const send = (message) => {
    port.postMessage(message);
    Atomics.add(bell, 0, 1);
    Atomics.notify(bell, 0);
  };
  if (kind === 'worker') await serve(port, send);
  else relay(port, send);
}

function relay(port, send) {
  const child = fork(new URL(import.meta.url), { serialization: 'advanced' });
  const answerDead = () => {
    const message = `the child process ended with ${child.signalCode ?? child.exitCode}`;
    send({ answer: { thrown: { error: { message } } } });
  };
  child.on('message', send).on('exit', answerDead);
  port.on('message', (request) => (child.connected ? child.send(request) : answerDead()));
}

async function serve(inbox, send) {
  const { decode, encode } = await import('./marshal.js');
  const { Place } = await import('./place.js');
  const place = new Place();
  const objects = new Map([[0, place]]);
  let ids = new WeakMap();
  let lastId = 0;

  function refer(value) {
    if (value instanceof Promise) {
      const promise = ++lastId;
      value.then(
        (result) => send({ promise, outcome: { value: encode(result, refer) } }),
        (error) => send({ promise, outcome: { thrown: encode(error, refer) } }),
      );
      return { id: promise, isPromise: true };
    }
    if (!staysHere(value)) return undefined;
    if (!ids.has(value)) objects.set(ids.set(value, ++lastId).get(value), value);
    return { id: ids.get(value), className: value.constructor.name };
  }

  function resolve({ id, listener }) {
    return listener === undefined
      ? objects.get(id)
      : (...args) => send({ listener, args: encode(args, refer) });
  }

  function perform({ id, name, args, forget }) {
    if (forget) {
      ids = new WeakMap();
      objects.clear();
      objects.set(0, place);
      return undefined;
    }
    const object = objects.get(id);
    if (args) return object[name](...args);
    return typeof object[name] === 'function' ? { isMethod: true } : { value: object[name] };
  }

  inbox.on('message', (request) => {
    try {
      send({ answer: { value: encode(perform(decode(request, resolve)), refer) } });
    } catch (error) {
      send({ answer: { thrown: encode(error, refer) } });
    }
  });
}

/** Verbs objects, and the Buffers that they may be using. A plain `Uint8Array` is copied. */
function staysHere(value) {
  return Buffer.isBuffer(value) || typeof value.close === 'function';
}
