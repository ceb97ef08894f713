// Linux's <rdma/rdma_user_cm.h>. A command is given without its header, and only as far as it is read.

import { VerbsError } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { all, Layout } from './layout.js';
import { AH_ATTR, QP_BYTES } from './verbs.js';

export enum CmEvent {
  ADDR_RESOLVED,
  ADDR_ERROR,
  ROUTE_RESOLVED,
  CONNECT_REQUEST = 4,
  CONNECT_RESPONSE,
  UNREACHABLE = 7,
  REJECTED,
  ESTABLISHED,
  DISCONNECTED,
  MULTICAST_JOIN = 12,
  TIMEWAIT_EXIT = 15,
}

export const PortSpace = { IPOIB: 0x0002, TCP: 0x0106, UDP: 0x0111, IB: 0x013f } as const;

/** A `sockaddr_in6`, which may hold a `sockaddr_in`. */
const ADDRESS = 28;
const AF_INET = 2;
const AF_INET6 = 10;

export const HEADER = new Layout({ cmd: 'u32', in: 'u16', out: 'u16' });
export const ID = new Layout({ id: 'u32' });
export const RESPONSE = new Layout({ response: 'u64' });
/** A command that answers, about one id. */
export const QUERY = new Layout({ response: 'u64', id: 'u32', argument: 'i32' });
export const CREATE_ID = new Layout({ uid: 'u64', response: 'u64', ps: 'u16', qp_type: 'u8' });
export const BIND_IP = new Layout({ response: 'u64', addr: ADDRESS, id: 'u32' });
export const RESOLVE_IP = new Layout({ src_addr: ADDRESS, dst_addr: ADDRESS, id: 'u32' });
export const WITH_WORD = new Layout({ id: 'u32', word: 'u32' });
export const JOIN_IP = new Layout({ response: 'u64', uid: 'u64', addr: ADDRESS, id: 'u32' });
export const SET_OPTION = new Layout({ optval: 'u64', ...all('u32', 'id', 'level', 'optname', 'optlen') });

// prettier-ignore
export const CONN_PARAM = new Layout({
  ...all('u32', 'qp_num', 'qkey'), private_data: 256,
  ...all('u8', 'private_data_len', 'srq', 'responder_resources', 'initiator_depth', 'flow_control', 'retry_count',
    'rnr_retry_count', 'valid'),
});
// prettier-ignore
export const UD_PARAM = new Layout({
  ...all('u32', 'qp_num', 'qkey'), ah_attr: AH_ATTR, private_data: 256, private_data_len: 'u8', reserved: 7,
});

export const CONNECT = new Layout({ conn_param: CONN_PARAM, id: 'u32' });
export const ACCEPT = new Layout({ uid: 'u64', conn_param: CONN_PARAM, id: 'u32' });
export const REJECT = new Layout({
  id: 'u32',
  private_data_len: 'u8',
  reason: 'u8',
  pad: 2,
  private_data: 256,
});
export const EVENT = new Layout({
  uid: 'u64',
  ...all('u32', 'id', 'event', 'status'),
  param: UD_PARAM.bytes,
  ece: 12,
});

// prettier-ignore
const PATH_RECORD = new Layout({
  dgid: 16, sgid: 16, lids: 4, ...all('u32', 'raw_traffic', 'flow_label', 'reversible', 'mtu'), pkey: 'u16',
  ...all('u8', 'hop_limit', 'traffic_class', 'numb_path'), rest: 7,
});
// prettier-ignore
export const ROUTE = new Layout({
  node_guid: 8, path: PATH_RECORD, alternate: PATH_RECORD, src_addr: ADDRESS, dst_addr: ADDRESS, num_paths: 'u32',
  port_num: 'u8', pad: 3, ibdev_index: 'i32', reserved: 4,
});

// prettier-ignore
export const QP_ATTR = new Layout({
  ...all('u32', 'qp_attr_mask', 'qp_state', 'cur_qp_state', 'path_mtu', 'path_mig_state', 'qkey', 'rq_psn',
    'sq_psn', 'dest_qp_num', 'qp_access_flags'),
  ah_attr: AH_ATTR, alt_ah_attr: AH_ATTR, cap: 20, ...all('u16', 'pkey_index', 'alt_pkey_index'),
  ...all('u8', 'en_sqd_async_notify', 'sq_draining'), ...QP_BYTES, reserved: 5,
});

export interface Address {
  gid: Gid;
  port: number;
}

/** Undefined for the family 0. */
export function readAddress(bytes: Buffer): Address | undefined {
  const family = bytes.readUInt16LE(0);
  const port = bytes.readUInt16BE(2);
  if (family === 0) return undefined;
  if (family === AF_INET) return { gid: Gid.fromIpv4(bytes.subarray(4, 8)), port };
  if (family === AF_INET6) return { gid: Gid.fromBytes(bytes.subarray(8, 24)), port };
  throw new VerbsError('EAFNOSUPPORT', `address family ${family} is neither IPv4 nor IPv6`);
}

export function encodeAddress(address: Address | undefined): Buffer {
  const bytes = Buffer.alloc(ADDRESS);
  if (address === undefined) return bytes;
  const { gid, port } = address;
  bytes.writeUInt16LE(gid.isIpv4 ? AF_INET : AF_INET6);
  bytes.writeUInt16BE(port, 2);
  bytes.set(gid.toBytes().subarray(gid.isIpv4 ? 12 : 0), gid.isIpv4 ? 4 : 8);
  return bytes;
}

export function showAddress({ gid, port }: Address): string {
  return `${gid.toAddress()} port ${port}`;
}
