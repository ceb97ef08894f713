export { Network } from './network.js';
export type * from './options.js';
