/** A count that keeps `npm test` quick, or the full one under `npm run test:host`. */
export function scaled(quick, full) {
  return process.env.TEST_FULL ? full : quick;
}
