/** What a port has counted since it was opened (CT-1). Packets are those of the packet routes. */
export class PortCounters {
  /** Packets sent. */
  port_xmit_packets = 0;
  /** Packets received with a good ICRC. */
  port_rcv_packets = 0;
  /** In 4-byte words, from the BTH to the ICRC. */
  port_xmit_data = 0;
  /** In 4-byte words, from the BTH to the ICRC. */
  port_rcv_data = 0;
  /** Packets sent to one peer. */
  unicast_xmit_packets = 0;
  /** Packets received at one of our own addresses. */
  unicast_rcv_packets = 0;
  /** Packets sent to a group. */
  multicast_xmit_packets = 0;
  /** Packets received for a group. */
  multicast_rcv_packets = 0;
  /** Packets that the kernel refused to send. */
  port_xmit_discards = 0;
  /** Requests that this device carried out without packets, in this thread or on a peer's shared memory. */
  loopback_messages = 0;
  /** Requests that arrived twice. */
  duplicate_requests = 0;
  /** Requests that arrived ahead of a missing one. */
  out_of_sequence_requests = 0;
  /** Times that we told a peer of a missing packet. */
  sequence_naks_sent = 0;
  /** Times that a peer told us of a missing packet. */
  sequence_naks_received = 0;
  /** Times that an RC request found no receive here. */
  rnr_naks_sent = 0;
  /** Times that an RC request of ours found no receive. */
  rnr_naks_received = 0;
  /** RC requests that we refused for good. */
  other_naks_sent = 0;
  /** RC requests of ours that were refused for good. */
  other_naks_received = 0;
  /** Times that a later answer showed the answer to a read or an atomic to be lost. */
  implied_naks = 0;
  /** ACK timeouts, each of which uses a retry. */
  timeouts = 0;
  /** Resends ahead of the ACK timeout, from the measured round trip (LB-1). */
  early_resends = 0;
  /** Packets sent again, not counting ACKs. */
  resent_packets = 0;
  /** Requests that failed with `RETRY_EXC_ERR`. */
  retry_exceeded = 0;
  /** Requests that failed with `RNR_RETRY_EXC_ERR`. */
  rnr_retry_exceeded = 0;
  /** Truncated, of an unknown version, or with an opcode that makes no sense here. */
  drop_malformed = 0;
  /** Damaged on the way. */
  drop_bad_icrc = 0;
  /** No such queue pair, or no member of the multicast group. */
  drop_no_qp = 0;
  /** For a queue pair of another transport. */
  drop_wrong_type = 0;
  /** For a queue pair that is not yet in RTR, or has failed. */
  drop_wrong_state = 0;
  /** Not from the connected peer. */
  drop_wrong_source = 0;
  /** With a P_Key that does not match the queue pair's. */
  drop_pkey = 0;
  /** A UD message with another Q_Key than the queue pair's. */
  drop_qkey = 0;
  /** A UC or UD message that found no receive. */
  drop_no_receive = 0;
  /** A UC or UD message longer than its receive. */
  drop_too_long = 0;
  /** A UC write that its key or the queue pair does not allow. */
  drop_access = 0;
  /** Out of order and not answered, or a response to nothing. */
  drop_sequence = 0;
  /** A UD message of ours, for a device on this host that has stopped taking them in. */
  drop_no_room = 0;
}

export type DropCause = Extract<keyof PortCounters, `drop_${string}`>;
