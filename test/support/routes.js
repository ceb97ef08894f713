import { Network } from 'soft-rdma/sim';

/** Addresses of this process's own in 127/8, so that test files that run side by side never meet. */
const loopbackAddress = (last) => `127.${(process.pid >> 8) & 0xff}.${process.pid & 0xff}.${last}`;

/**
 * Every way in which the suite joins two devices. A new route is one more entry:
 * - `route`: what `qp.route` must say.
 * - `memory`: what regions are made of; see `Place.allocate`.
 * - `peer`: where the second device lives, if not in this thread.
 * - `network`: makes the simulated network, whose clock the test then runs on.
 * - `deviceOptions`: for the test's nth device.
 */
export const ROUTES = [
  { name: 'self', route: 'self', memory: 'ordinary' },
  { name: 'self, alloc', route: 'self', memory: 'alloc' },
  { name: 'sim', route: 'sim', memory: 'ordinary', network: () => new Network({ seed: 1 }) },
  {
    name: 'udp',
    route: 'udp',
    memory: 'ordinary',
    deviceOptions: (n) => ({
      address: loopbackAddress(10 + n),
      alt_address: loopbackAddress(110 + n),
      udp_port: 0,
    }),
  },
  { name: 'worker', route: 'host', memory: 'ordinary', peer: 'worker' },
  { name: 'worker, alloc', route: 'host', memory: 'alloc', peer: 'worker' },
  { name: 'process', route: 'host', memory: 'ordinary', peer: 'process' },
  { name: 'process, alloc', route: 'host', memory: 'alloc', peer: 'process' },
];

export const isNetwork = ({ route }) => route === 'sim' || route === 'udp';
