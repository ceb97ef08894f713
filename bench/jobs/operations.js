// What each kind of request needs. `op` is a name from WrOpcode.
export const takesReceive = (op) => op.startsWith('SEND') || op === 'RDMA_WRITE_WITH_IMM';
export const isAtomic = (op) => op.startsWith('ATOMIC');
export const isLocal = (op) => op === 'REG_MR' || op === 'BIND_MW';
export const fetches = (op) => op === 'RDMA_READ' || isAtomic(op);
