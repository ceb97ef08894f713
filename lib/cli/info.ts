import { DeviceCapFlags, open_device, PortState } from '../index.js';
import { mtuBytes } from '../verbs/port.js';
import { columns, formatSize, parse } from './arguments.js';

const USAGE = `Usage: soft-rdma info [options]

Opens a device and shows what query_device, query_port and query_gid report.`;

const FLAGS = {
  address: { type: 'string', value: 'IP', help: 'show the port as it is on this local address' },
  json: { type: 'boolean', help: 'print JSON' },
} as const;

export function info(args: string[]): void {
  const { address, json } = parse(args, { usage: USAGE, flags: FLAGS }).values;
  // Any free UDP port will do, so that this works beside a running device.
  const opened = open_device(address === undefined ? {} : { address, udp_port: 0 });
  const device = opened.query_device();
  const { udp_port: _arbitrary, ...port } = opened.query_port();
  const gids = Array.from({ length: port.gid_tbl_len }, (_, index) => opened.query_gid(index));
  opened.close();
  if (json) {
    console.log(JSON.stringify({ device, port, gids }, null, 2));
    return;
  }

  const { llc_bytes, copy_isa, device_cap_flags, ...limits } = device;
  const capabilities = Object.entries(DeviceCapFlags)
    .filter(([, bit]) => typeof bit === 'number' && device_cap_flags & bit)
    .map(([name]) => name);
  const sections: Record<string, [string, string | number][]> = {
    Device: [
      ['last-level cache', formatSize(llc_bytes)],
      ['cacheless copy', copy_isa],
      ['capabilities', capabilities.join(' ')],
    ],
    Port: [
      ['state', PortState[port.state]],
      ['active_mtu', mtuBytes(port.active_mtu)],
      ['max_msg_sz', formatSize(port.max_msg_sz)],
      ...gids.map((gid, index): [string, string] => [`GID ${index}`, gid]),
    ],
    Limits: Object.entries(limits),
  };
  for (const [title, rows] of Object.entries(sections)) console.log(`${title}\n${columns(rows)}`);
}
