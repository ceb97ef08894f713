// In a user namespace every unmapped user reads as nobody. Root sets these up; they need no guest.
import { describe, expect, test } from 'vitest';
import { testPeer } from '../host/fixtures.js';
import { connectSides } from '../host/peer.js';

const NOBODY = 65534;
const user = (id) => ['setpriv', `--reuid=${id}`, `--regid=${id}`, '--clear-groups'];
const AS_NOBODY = ['unshare', `--map-user=${NOBODY}`, `--map-group=${NOBODY}`];
const UNMAPPED = ['unshare', '--user'];
const OWN_PIDS = ['unshare', '--pid', '--fork', '--kill-child'];

const connect = (...prefixes) => connectSides(...prefixes.map((prefix) => testPeer('process', { prefix })));

describe.each([
  ['mapped to nobody', AS_NOBODY],
  ['not mapped', UNMAPPED],
])('in user namespaces where they are %s', (_, namespace) => {
  test('two users stay apart', async () => {
    await expect(connect([...user(61001), ...namespace], [...user(61002), ...namespace])).rejects.toThrow(
      /another user/,
    );
  });

  test('two processes of one user connect', async () => {
    const prefix = [...user(61001), ...namespace];
    expect(await connect(prefix, prefix)).toHaveLength(2);
  });
});

test('the real nobody connects, also from one PID namespace to another', async () => {
  const container = { prefix: OWN_PIDS, user: NOBODY };
  expect(await connectSides(testPeer('process', container), testPeer('process', container))).toHaveLength(2);
});
