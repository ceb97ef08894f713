import { inspect, type InspectOptions } from 'node:util';

const SHOWN = [
  'address',
  'qp_num',
  'qp_type',
  'route',
  'cap',
  'cqe',
  'type',
  'addr',
  'length',
  'lkey',
  'rkey',
  'shared',
  'closed',
];

/** What `console.log` prints of a verbs object: its public fields, and not the whole device behind it. */
export function summary(object: object, options: InspectOptions): string {
  const fields = SHOWN.filter((key) => key in object).map((key) => [key, Reflect.get(object, key)]);
  return `${object.constructor.name} ${inspect(Object.fromEntries(fields), options)}`;
}
