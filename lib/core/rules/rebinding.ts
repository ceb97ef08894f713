// The requests that change what a key means: fast registration, binding and invalidation.
// Each returns why it failed, or undefined.

import { Access } from '../../base/constants.js';
import { hex } from '../../base/errors.js';
import { FAULTS, refusal, type Failure } from './failure.js';
import { Right, type Grant } from '../memory/grant.js';
import { withTag } from '../memory/keys.js';
import { isGone, Memory, NO_MEMORY } from '../memory/memory.js';
import { throughReceive, type Responder } from './responder.js';

const NEEDS_LOCAL_WRITE = Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;

/** Remote writes and atomics need `LOCAL_WRITE` on the region (MR-1). */
export function lacksLocalWrite(remoteRights: number, regionRights: number): boolean {
  return (remoteRights & NEEDS_LOCAL_WRITE) !== 0 && (regionRights & Access.LOCAL_WRITE) === 0;
}

/** Returns a grant to the free state. */
export function release(grant: Grant): void {
  if (grant.region !== undefined) grant.region.windows?.delete(grant);
  else if (grant.memory !== NO_MEMORY) grant.memory.release();
  grant.region = grant.boundBy = undefined;
  grant.cover(NO_MEMORY, 0, grant.start, 0, 0);
}

function misfit(qp: Responder, grant: Grant, noun: string): string | undefined {
  if (qp.keys.find(grant.key) !== grant) return `the ${noun} was closed before the request ran`;
  return grant.pd === qp.pd ? undefined : `the ${noun} is in another protection domain than the queue pair`;
}

export interface Registration {
  /** None is empty when it is posted. */
  segments: Uint8Array[];
  iova: number;
  access: number;
  tag: number;
}

/** Gives a free region its memory, rights and a new tag (MR-7). */
export function fastRegister(qp: Responder, region: Grant, request: Registration): string | undefined {
  const problem = misfit(qp, region, 'region');
  if (problem !== undefined) return problem;
  if (region.kind !== 'fast region') return 'REG_MR needs a region from alloc_mr';
  if (region.valid) return `region ${hex(region.key)} is already valid; invalidate it first`;
  if (lacksLocalWrite(request.access, request.access))
    return 'REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE';
  if (request.segments.some(isGone)) return 'a segment has been detached or shrunk';
  const chain = request.segments.map((bytes) => Memory.borrow(bytes));
  for (const [index, memory] of chain.entries()) memory.next = chain.at(index + 1);
  const length = chain.reduce((sum, memory) => sum + memory.length, 0);
  region.key = withTag(region.key, request.tag);
  region.cover(chain.at(0) ?? NO_MEMORY, 0, request.iova, length, request.access | Right.GATHER);
  return undefined;
}

export interface Binding {
  region: Grant | undefined;
  addr: number;
  length: number;
  access: number;
  tag: number;
}

function bindingProblem(qp: Responder, region: Grant, { addr, length, access }: Binding): string | undefined {
  const offset = addr - region.start;
  const problem = misfit(qp, region, 'region');
  if (problem !== undefined) return problem;
  if (!(region.rights & Access.MW_BIND))
    return region.valid ? 'the region lacks MW_BIND' : 'the region is free';
  if (region.rights & Access.ZERO_BASED) return 'a window cannot be bound to a zero-based region';
  if (lacksLocalWrite(access, region.rights))
    return 'a window that can be written needs LOCAL_WRITE on its region';
  if (offset >= 0 && offset + length <= region.length) return undefined;
  return `window of ${length} bytes at offset ${offset} of a ${region.length}-byte region`;
}

/** Points a window at part of a region, or with a length of 0 unbinds it (MW-1 to MW-3). */
export function bind(qp: Responder, window: Grant, request: Binding): string | undefined {
  const { addr, length, access } = request;
  const region = length === 0 ? undefined : request.region;
  const zeroBased = (access & Access.ZERO_BASED) !== 0;
  const isType2 = window.kind === 'type 2 window';
  const problem = misfit(qp, window, 'window') ?? (region && bindingProblem(qp, region, request));
  if (problem !== undefined) return problem;
  if (isType2 && window.valid) return `window ${hex(window.key)} is already bound; invalidate it first`;
  if (isType2 && region === undefined) return 'a type 2 window cannot be bound to 0 bytes';
  if (!isType2 && zeroBased) return 'a type 1 window cannot be zero-based';
  release(window);
  window.key = withTag(window.key, request.tag);
  if (region === undefined) return undefined;
  window.cover(region.memory, addr - region.start, zeroBased ? 0 : addr, length, access | Right.VALID);
  window.region = region;
  window.boundBy = isType2 ? qp : undefined;
  (region.windows ??= new Set()).add(window);
  return undefined;
}

/** Frees a fast region or a type 2 window (MR-8). */
export function invalidate(qp: Responder, key: number): string | undefined {
  const subject = `cannot invalidate key ${hex(key)}`;
  const grant = qp.keys.find(key);
  if (grant === undefined) return `${subject}: no region or window has it`;
  if (grant.pd !== qp.pd) return `${subject}: it is in another protection domain`;
  if (grant.kind === 'region') return `${subject}: its region is not from alloc_mr`;
  if (grant.kind === 'type 1 window') return `${subject}: it is a type 1 window's`;
  if (grant.windows?.size) return `${subject}: its region has windows bound`;
  if (grant.boundBy !== undefined && grant.boundBy !== qp) return `${subject}: another queue pair bound it`;
  release(grant);
  return undefined;
}

/** The same for a `SEND_WITH_INV`, whose failure is reported through its receive (MR-9, E-13). */
export function invalidateForPeer(qp: Responder, key: number): Failure | undefined {
  const reason = invalidate(qp, key);
  return reason === undefined ? undefined : throughReceive(refusal(FAULTS.badInvalidate, reason));
}
