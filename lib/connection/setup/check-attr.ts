import { fields, integer, object } from '../../verbs/arguments.js';
import type { ConnectAttr } from '../../verbs/attributes.js';
import { readChanges } from '../../verbs/modify-qp.js';
import type { Qp } from '../../verbs/objects.js';
import { AH_KEYS } from '../../verbs/port.js';

/** A REQ packs attributes into bit fields before `qp.connect` sees them, so a caller's are checked first. */
export function checkAttr(qp: Qp, attr: ConnectAttr): void {
  const { context, port } = qp.pd.device;
  const { route: _, ah_attr: vector, ...rest }: ConnectAttr = object('attr', attr);
  const { sl = 0, traffic_class = 0 } = fields('ah_attr', vector ?? {}, AH_KEYS);
  readChanges(rest, context.queuePairs.get(qp.qp_num)!, port);
  integer('ah_attr.sl', sl, 0, 15);
  integer('ah_attr.traffic_class', traffic_class, 0, 255);
}
