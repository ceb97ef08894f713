// What the measuring processes run on.
import { cpus, release, totalmem } from 'node:os';
import { open_device } from 'soft-rdma';

export function measure() {
  const { llc_bytes, copy_isa } = open_device().query_device();
  return {
    node: process.version,
    kernel: release(),
    cpu: cpus()[0].model,
    cores: cpus().length,
    memoryBytes: totalmem(),
    cacheBytes: llc_bytes,
    copyIsa: copy_isa,
  };
}
