import { MessageChannel, Worker, receiveMessageOnPort } from 'node:worker_threads';
import { decode, encode } from './marshal.js';

const ANSWER_TIMEOUT_MS = 50_000;

/**
 * A `Place` in a Worker or a child process. Its objects appear here as proxies whose calls block until they have run
 * there, so one test text drives a device wherever it lives. Promises and listeners work as usual.
 */
export class RemotePlace {
  #port;
  #worker;
  #bell = new Int32Array(new SharedArrayBuffer(4));
  #proxies = new Map();
  #ids = new WeakMap();
  #listeners = [];
  #promises = new Map();
  #methods = new Set();

  /** `kind` is `'worker'` or `'process'`. */
  constructor(kind) {
    const { port1, port2 } = new MessageChannel();
    this.#port = port1.on('message', (message) => this.#dispatch(message));
    this.#worker = new Worker(new URL('./remote-main.js', import.meta.url), {
      workerData: { kind, port: port2, bell: this.#bell },
      transferList: [port2],
      execArgv: [],
    });
    this.place = this.#proxy({ id: 0, className: 'Place' });
  }

  /** Lets go of every object but the place itself. */
  forget() {
    this.#request({ forget: true });
    this.#proxies.clear();
  }

  async close() {
    this.#port.close();
    await this.#worker.terminate();
  }

  #proxy({ id, className }) {
    const get = (_, name) => {
      if (typeof name === 'symbol' || name === 'then') return undefined;
      const method = `${className}.${name}`;
      if (!this.#methods.has(method)) {
        const property = this.#request({ id, name });
        if (!property.isMethod) return property.value;
        this.#methods.add(method);
      }
      return (...args) => this.#request({ id, name, args });
    };
    const proxy = new Proxy({}, { get });
    this.#proxies.set(id, proxy);
    this.#ids.set(proxy, id);
    return proxy;
  }

  #refer = (value) => {
    if (typeof value === 'function') return { listener: this.#listeners.push(value) - 1 };
    return this.#ids.has(value) && { id: this.#ids.get(value) };
  };

  #resolve = (reference) => {
    if (!reference.isPromise) return this.#proxies.get(reference.id) ?? this.#proxy(reference);
    return new Promise((resolve, reject) => this.#promises.set(reference.id, { resolve, reject }));
  };

  #request(request) {
    this.#port.postMessage(encode(request, this.#refer), []);
    for (;;) {
      const rings = Atomics.load(this.#bell, 0);
      const message = receiveMessageOnPort(this.#port)?.message;
      if (message?.answer) return this.#unwrap(message.answer);
      if (message) queueMicrotask(() => this.#dispatch(message));
      else if (Atomics.wait(this.#bell, 0, rings, ANSWER_TIMEOUT_MS) === 'timed-out') {
        throw new Error(`the peer did not answer ${request.name}`);
      }
    }
  }

  #unwrap(outcome) {
    if ('thrown' in outcome) throw decode(outcome.thrown, this.#resolve);
    return decode(outcome.value, this.#resolve);
  }

  #dispatch({ listener, args, promise, outcome }) {
    if (args) return this.#listeners[listener](...decode(args, this.#resolve));
    const { resolve, reject } = this.#promises.get(promise);
    this.#promises.delete(promise);
    try {
      resolve(this.#unwrap(outcome));
    } catch (error) {
      reject(error);
    }
  }
}
