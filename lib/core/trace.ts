import { channel, type Channel } from 'node:diagnostics_channel';
import { afterCall } from './after-call.js';

export const postChannel = channel('soft-rdma:post');
export const completeChannel = channel('soft-rdma:complete');
export const pollChannel = channel('soft-rdma:poll');
export const stateChannel = channel('soft-rdma:state');

/** Subscribers are user code, so they wait until the engine is done. */
export function trace(to: Channel, message: object): void {
  afterCall(() => to.publish(message));
}
