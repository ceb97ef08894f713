import { DeviceCapFlags, PortState } from '../../base/constants.js';
import { badArgument } from '../../base/errors.js';
import { mtuCode } from '../../verbs/port.js';
import { DEVICE_ATTR, DEVICE_ATTR_EXTENSION, PORT_ATTR } from '../abi/verbs.js';
import type { Owner } from '../owner.js';
import { MAX_CQE } from './user-cq.js';
import { MAX_QP_WR } from './user-qp.js';
import { MAX_SRQ_WR } from './user-srq.js';

const SYS_IMAGE_GUID = 1 << 11;
const ATOMIC_WRITE = 1n << 40n;
/** Atomics are atomic among the device's own requests, and not against the CPU. */
const ATOMIC_HCA = 1;
const CM_SUPPORTED = 1 << 16;
const IP_BASED_GIDS = 1 << 26;
const GRH_REQUIRED = 1;
const ETHERNET = 2;
const LINK_UP = 5;
const WIDTH_4X = 2;
const SPEED_EDR = 32;

export function deviceAttributes({ nic, run }: Owner): { plain: Buffer; extension: Buffer } {
  const limits = nic.device.query_device();
  const flags = (limits.device_cap_flags & ~DeviceCapFlags.AUTO_PATH_MIG) | SYS_IMAGE_GUID;
  const plain = DEVICE_ATTR.encode({
    ...limits,
    node_guid: run.guid,
    sys_image_guid: run.guid,
    page_size_cap: 0xfffff000,
    vendor_id: 0xffffff,
    device_cap_flags: flags,
    max_qp_wr: MAX_QP_WR,
    max_cqe: MAX_CQE,
    max_srq_wr: MAX_SRQ_WR,
    max_sge_rd: limits.max_sge,
    max_res_rd_atom: limits.max_qp * limits.max_qp_rd_atom,
    max_total_mcast_qp_attach: limits.max_mcast_grp * limits.max_mcast_qp_attach,
    atomic_cap: ATOMIC_HCA,
    max_pkeys: 1,
    local_ca_ack_delay: 15,
  });
  return {
    plain,
    extension: DEVICE_ATTR_EXTENSION.encode({ device_cap_flags_ex: BigInt(flags) | ATOMIC_WRITE }),
  };
}

export function portAttributes({ nic, run }: Owner, port: number): Buffer {
  if (port !== 1) throw badArgument('port_num', port, '1');
  return PORT_ATTR.encode({
    ...nic.device.query_port(),
    state: run.network?.isRunning === false ? PortState.DOWN : PortState.ACTIVE,
    port_cap_flags: CM_SUPPORTED | IP_BASED_GIDS,
    // As on Linux, the table has room to spare.
    gid_tbl_len: run.gids.length + 1,
    active_mtu: mtuCode(run.mtuBytes),
    max_vl_num: 1,
    active_width: WIDTH_4X,
    active_speed: SPEED_EDR,
    phys_state: LINK_UP,
    link_layer: ETHERNET,
    flags: GRH_REQUIRED,
  });
}
