/** A count that keeps `npm test` quick, or the full one under `npm run test:host`. */
export function scaled(quick, full) {
  return process.env.TEST_FULL ? full : quick;
}

/** Only the first cases of a table, since each starts processes; or all of them under `npm run test:host`. */
export function firstOf(quick, cases) {
  return cases.slice(0, scaled(quick, Infinity));
}
