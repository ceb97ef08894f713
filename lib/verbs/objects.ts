// The verbs objects as users hold them, each with the full type of its parent.

import type { Ah as AhOf } from './ah.js';
import type { Cq as CqOf } from './cq.js';
import type { Device } from './device.js';
import type { Bytes } from './memory-types.js';
import { Mr as MrOf } from './mr.js';
import { Mw as MwOf } from './mw.js';
import { Pd as PdOf } from './pd.js';
import { Qp as QpOf } from './qp.js';
import type { Srq as SrqOf } from './srq.js';

/** A protection domain. A key works only on the queue pairs of its own. */
export type Pd = PdOf<Device>;
/** A completion queue. `Id` is the type of its `wr_id`s. */
export type Cq<Id = number> = CqOf<Id, Device>;
/** A queue pair: a send queue and a receive queue that lead to a peer, or on UD to any. */
export type Qp = QpOf<Pd>;
/** A receive queue that several queue pairs take from. */
export type Srq = SrqOf<Pd>;
/** A memory region: bytes that work requests can name. */
export type Mr<Contents extends Bytes | undefined = Bytes | undefined> = MrOf<Contents, Pd>;
/** A memory window: a remote key for part of a region. */
export type Mw = MwOf<Pd>;
/** An address handle: where a UD send goes. */
export type Ah = AhOf<Pd>;

// For `instanceof`.
/** @internal */
export const Pd = PdOf<Device>;
/** @internal */
export const Qp = QpOf<Pd>;
/** @internal */
export const Mr = MrOf<Bytes | undefined, Pd>;
/** @internal */
export const Mw = MwOf<Pd>;
