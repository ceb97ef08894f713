import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Run } from './run.js';

/** The rxe provider takes any device whose name starts with "rxe". */
const DEVICE = 'rxe0';

function inGroups(bytes: Uint8Array): string {
  return Buffer.from(bytes)
    .toString('hex')
    .replace(/(.{4})(?!$)/g, '$1:');
}

function contents(run: Run): Record<string, string> {
  const device = `infiniband/${DEVICE}`;
  const port = `${device}/ports/1`;
  const gids = run.gids.flatMap(({ gid, netdev }, index) => [
    [`${port}/gids/${index}`, inGroups(gid.toBytes())],
    [`${port}/gid_attrs/types/${index}`, 'RoCE v2'],
    [`${port}/gid_attrs/ndevs/${index}`, netdev],
  ]);
  return {
    'infiniband_verbs/abi_version': '6',
    'infiniband_verbs/uverbs0/ibdev': DEVICE,
    'infiniband_verbs/uverbs0/abi_version': '2',
    // Those of /dev/null, which the nodes are links to.
    'infiniband_verbs/uverbs0/dev': '1:3',
    'misc/rdma_cm/abi_version': '4',
    [`${device}/node_type`]: '1: CA',
    [`${device}/node_desc`]: 'soft-rdma',
    [`${device}/node_guid`]: inGroups(run.guid),
    [`${device}/sys_image_guid`]: inGroups(run.guid),
    [`${device}/device/net/${run.gids[0].netdev}/dev_port`]: '0',
    [`${port}/state`]: '4: ACTIVE',
    [`${port}/phys_state`]: '5: LinkUp',
    [`${port}/link_layer`]: 'Ethernet',
    [`${port}/rate`]: '100 Gb/sec (4X EDR)',
    [`${port}/pkeys/0`]: '0xffff',
    ...Object.fromEntries(gids),
    [`${port}/gids/${run.gids.length}`]: inGroups(new Uint8Array(16)),
    [`${port}/gid_attrs/types/${run.gids.length}`]: 'IB/RoCE v1',
  };
}

/** Makes the part of /sys and /dev that a run's programs see in place of the real one. */
export function makeFolder(tmpdir: string, run: Run): string {
  const folder = mkdtempSync(join(tmpdir, 'soft-rdma-run-'));
  try {
    for (const [name, text] of Object.entries(contents(run))) {
      const file = join(folder, 'sys/class', name);
      mkdirSync(dirname(file), { recursive: true });
      writeFileSync(file, `${text}\n`);
    }
    mkdirSync(join(folder, 'dev/infiniband'), { recursive: true });
    for (const node of ['uverbs0', 'rdma_cm']) symlinkSync('/dev/null', join(folder, 'dev/infiniband', node));
  } catch (error) {
    removeFolder(folder);
    throw error;
  }
  return folder;
}

/** Never throws, since one run's folder must not end the device of all. */
export function removeFolder(folder: string): void {
  try {
    rmSync(folder, { recursive: true, force: true });
  } catch {
    // It stays behind, in a temporary folder.
  }
}
