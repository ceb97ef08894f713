// The conformance harness. A test is declared for a set of routes and gets a `World`:
//
//   everywhere('OP-3 a WRITE lands', async ({ pair }) => {
//     const { a, b } = pair();
//     expect(await a.status('RDMA_WRITE', { length: 100 })).toBe('SUCCESS');
//     expect(b.mem).toHold([0, a.mem.read(0, 100)]);
//   });
//
// `a` lives in this thread and `b` wherever the route puts it. Run one route with `vitest run -t '\[udp\]'`.
import { VerbsError } from 'soft-rdma';
import { afterAll, expect, test } from 'vitest';
import { RemotePlace } from './remote-place.js';
import { ROUTES, isNetwork } from './routes.js';
import { World } from './world.js';

export { ALL_RIGHTS, REMOTE_RIGHTS, noise, word, wrongTag } from './region.js';
export { isNetwork } from './routes.js';
export { IMM, QKEY, named, take } from './side.js';

/** One Worker and one child serve a whole file. */
const remotes = {};
afterAll(() => Promise.all(Object.values(remotes).map((remote) => remote.close())));

/** Gives a function that declares a test once for each route that `accepts` picks. */
export function onRoutes(accepts) {
  return (title, body) => {
    for (const route of ROUTES.filter(accepts)) {
      test(`${title} [${route.name}]`, ({ onTestFinished }) => {
        const remote = route.peer && (remotes[route.peer] ??= new RemotePlace(route.peer));
        const world = new World(route, remote?.place);
        onTestFinished(() => {
          world.close();
          remote?.forget();
        });
        return world.run(body);
      });
    }
  };
}

export const everywhere = onRoutes(() => true);
export const onNetworks = onRoutes(isNetwork);
export const onOneHost = onRoutes((route) => !isNetwork(route));
export const onSim = onRoutes(({ name }) => name === 'sim');
/** For rules that involve no peer. */
export const once = onRoutes(({ name }) => name === 'self');

export const TYPES = ['RC', 'UC', 'UD'];

/** Attributes with which a silent peer is given up after 8 ms. */
export const IMPATIENT = { timeout: 8, retry_cnt: 7 };

/** Completions as `'wr_id STATUS'`. */
export const outcomes = (completions) => completions.map(({ wr_id, status }) => `${wr_id} ${status}`);

export const range = (count, from = 0) => Array.from({ length: count }, (_, n) => from + n);

expect.extend({
  /** The function throws a `VerbsError` with this code, and these other fields. */
  toRefuse(call, code, fields) {
    try {
      call();
    } catch (error) {
      const expected = expect.objectContaining({ code, ...fields });
      const pass = error instanceof VerbsError && this.equals(error, expected);
      return {
        pass,
        message: () => `wanted ${code} ${JSON.stringify(fields ?? {})}, got ${error.code}: ${error.stack}`,
      };
    }
    return { pass: false, message: () => `wanted ${code}, but the call was accepted` };
  },
});
