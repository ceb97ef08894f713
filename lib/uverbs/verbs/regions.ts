import { Access } from '../../base/constants.js';
import { badArgument, invalid, VerbsError } from '../../base/errors.js';
import { LIMITS } from '../../base/limits.js';
import type { Memory } from '../../core/memory/memory.js';
import { Mr, Pd } from '../../verbs/objects.js';
import type { Values } from '../abi/layout.js';
import type { REG_MR, REREG_MR } from '../abi/verbs.js';
import { unsupported, type Call } from '../file.js';
import { Need } from '../protocol.js';
import type { UserContext } from './context.js';

const ON_DEMAND = 1 << 6;
const HUGETLB = 1 << 7;
const WRITES = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC | Access.MW_BIND;

const enum Change {
  TRANSLATION = 1,
  PD = 2,
  ACCESS = 4,
  ANY = 7,
}

/** Where each region lies in its program, and its access flags. */
const origins = new WeakMap<Mr, { start: bigint; access: number }>();

type Registration = Values<typeof REG_MR.fields>;

function readAccess(flags: number): number {
  if (flags & ON_DEMAND) throw unsupported('on-demand paging');
  return flags & ~HUGETLB;
}

/** Nothing is pinned, but the kernel would refuse what it could not pin. */
function checkPages(call: Call, start: bigint, length: bigint, access: number): void {
  if (length > LIMITS.max_mr_size) throw badArgument('length', length, `at most ${LIMITS.max_mr_size}`);
  const need = access & WRITES ? Need.WRITABLE : Need.READABLE;
  if (length === 0n || (start + length <= Number.MAX_SAFE_INTEGER && call.require(need, start, length)))
    return;
  const lack = need === Need.WRITABLE ? 'writable, as its access flags need' : 'readable';
  throw new VerbsError(
    'EFAULT',
    `the ${length} bytes at 0x${start.toString(16)} are not all mapped and ${lack}`,
  );
}

/** Calls `use`, which takes the memory over unless it throws. */
function withMemory<T>(
  context: UserContext,
  { start, length, hca_va }: Registration,
  use: (memory: Memory) => T,
): T {
  if ((start ^ hca_va) & 0xfffn)
    throw invalid('the iova and the address must have the same offset in their page');
  const memory = context.owner.pin(length === 0n ? 0 : Number(start), Number(length));
  try {
    return use(memory);
  } catch (error) {
    memory.release();
    throw error;
  }
}

export function register(context: UserContext, call: Call, given: Registration): Mr {
  const pd = context.get(given.pd_handle, Pd, 'protection domain');
  const access = readAccess(given.access_flags);
  checkPages(call, given.start, given.length, access);
  const iova = access & Access.ZERO_BASED ? 0 : given.hca_va;
  const mr = withMemory(context, given, (memory) => pd.registerMemory(memory, access, iova));
  origins.set(mr, { start: given.start, access });
  return mr;
}

export function reregister(context: UserContext, call: Call, given: Values<typeof REREG_MR.fields>): Mr {
  const { flags } = given;
  if (flags === 0 || flags > (Change.ANY as number))
    throw badArgument('flags', flags, 'IBV_REREG_MR_CHANGE bits');
  const mr = context.get(given.mr_handle, Mr, 'memory region');
  const old = origins.get(mr)!;
  const pd = flags & Change.PD ? context.get(given.pd_handle, Pd, 'protection domain') : mr.pd;
  const access = flags & Change.ACCESS ? readAccess(given.access_flags) : old.access;
  const { start, length } =
    flags & Change.TRANSLATION ? given : { start: old.start, length: BigInt(mr.length) };
  checkPages(call, start, length, access);
  if (flags & Change.TRANSLATION) {
    const iova = access & Access.ZERO_BASED ? 0n : given.hca_va;
    withMemory(context, given, (memory) =>
      mr.reregister(pd, access, memory, Number(BigInt.asUintN(53, iova))),
    );
    mr.grant.startTop = Number(iova >> 53n);
  } else mr.reregister(pd, access);
  origins.set(mr, { start, access });
  return mr;
}
