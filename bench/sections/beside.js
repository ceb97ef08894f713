// Rows that set our traffic beside a peer that does the same work.
import { runJob } from '../harness/actors.js';
import { onBothCores, summarize, traffic, UNITS, verdict } from '../harness/compare.js';
import { ucxContenders } from '../harness/ucx.js';
import { KiB } from '../harness/workload.js';

export function besideUcx(id, work, spec, goal, more) {
  const unit = spec.latency ? 'µs' : spec.size <= 4 * KiB ? 'M/s' : 'GB/s';
  const contenders = { ours: traffic(spec), peers: ucxContenders(spec) };
  return { id, work, unit, size: spec.size, goal, needs: ['ucx', 'two cores'], ...contenders, ...more };
}

export function besideOurOwn(id, work, spec, goal, name, peerSpec) {
  const contenders = { ours: traffic(spec), peers: [traffic(peerSpec, name)] };
  return { id, work, unit: 'M/s', goal, needs: ['two cores'], ...contenders };
}

/** Runs bench/jobs/copy.js for this `share` of the usual time. `convert` makes each way's figures. */
export async function race(id, spec, context, share, convert) {
  context.progress(id);
  const { warmSeconds, seconds } = context.timing;
  const timing = { warmSeconds: warmSeconds * share, seconds: seconds * share };
  const results = await runJob('copy', { ...spec, rounds: context.rounds, timing }, context);
  return results.map(({ way, samples, collections }) => ({
    name: way,
    collections,
    ...summarize(samples.map(convert)),
  }));
}

export const bandwidth = (size) => (rate) => UNITS['GB/s'](rate, size);

export function besideBufferCopy(id, work, size, sourceBytes, destinationBytes, goal, more) {
  const spec = { size, sourceBytes, destinationBytes, ways: ['adaptive', 'Buffer.copy'], ...more };
  const measure = async (row, context) => {
    const placed = row.sharesCores ? onBothCores(context) : context;
    const [ours, ...peers] = await race(row.id, spec, placed, 1 / 3, bandwidth(size));
    return { ...verdict(row, { ...ours, name: 'soft-rdma' }, peers), collections: [ours.collections] };
  };
  return { id, work, unit: 'GB/s', goal, measure };
}
