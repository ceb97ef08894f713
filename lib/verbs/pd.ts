import { MwType } from '../base/constants.js';
import type { WorkCompletion } from '../base/completion.js';
import { Domain } from '../core/memory/domain.js';
import { badArgument, VerbsError } from '../base/errors.js';
import { Grant, Right } from '../core/memory/grant.js';
import { readGrh } from '../core/ip-header.js';
import { GRH_BYTES, LIMITS, MANAGEMENT_QPN } from '../base/limits.js';
import { Memory } from '../core/memory/memory.js';
import { replyPort } from '../links/format/arrival.js';
import { Ah } from './ah.js';
import { bytes, fields, integer, object, oneOf, type Unchecked } from './arguments.js';
import type { AhAttr } from './attributes.js';
import type { ParentDevice } from './parents.js';
import { Lifetime, Resource, type Teardown, type Quota } from './lifetime.js';
import { addressFor, Mr, readRegion } from './mr.js';
import { Mw } from './mw.js';
import { readQpInit, type QpInitAttr } from './qp-init.js';
import { Qp } from './qp.js';
import { Srq } from './srq.js';
import type { Bytes } from './work-requests.js';
import { splitAddress } from '../core/memory/range.js';

/** A protection domain. A key works only on the queue pairs of its own. */
export class Pd<Device extends ParentDevice = ParentDevice> extends Resource {
  /** Its device. */
  readonly device: Device;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly domain: Domain;

  /** @internal */
  constructor(device: Device, id: number, destroy: () => void) {
    super();
    this.device = device;
    this.domain = new Domain(id);
    this.lifetime = new Lifetime('protection domain', { destroy }, device.lifetime.quotas, 'max_pd', [
      device.lifetime,
    ]);
  }

  /** Registers any bytes. `access` holds `Access` bits; `iova` chooses the address of the first byte. */
  reg_mr<Contents extends Bytes>(
    buffer: Contents,
    access = 0,
    options: { iova?: number | bigint } = {},
  ): Mr<Contents, Pd<Device>> {
    const { iova } = fields('options', options, ['iova']);
    const view = bytes('buffer', buffer);
    const { rights, start } = readRegion(access, iova, view.length);
    this.#admit('max_mr');
    return this.#register(Memory.borrow(view), rights, start, buffer);
  }

  /**
   * @internal Registers memory that is no JavaScript buffer, which the region then releases. Local requests name
   * it by the low 53 bits of `iova`.
   */
  registerMemory(memory: Memory, access: number, iova: number | bigint): Mr<undefined, Pd<Device>> {
    const { addr, addrTop } = splitAddress(BigInt(iova));
    const { rights, start } = readRegion(access, addr, memory.length);
    this.#admit('max_mr');
    const mr = this.#register(memory, rights, start, undefined);
    mr.grant.startTop = addrTop;
    return mr;
  }

  /** A region in the free state, for `REG_MR` work requests of up to `max_segments` pieces. */
  alloc_mr(max_segments: number): Mr<undefined, Pd<Device>> {
    integer('max_segments', max_segments, 1, LIMITS.max_fast_reg_segments);
    this.#admit('max_mr');
    return new Mr(this, this.#issue('fast region', 0), undefined, max_segments);
  }

  /** A memory window, which grants nothing until it is bound. */
  alloc_mw(type: MwType): Mw<Pd<Device>> {
    oneOf('type', type, [MwType.TYPE_1, MwType.TYPE_2]);
    this.#admit('max_mw');
    return new Mw(this, type);
  }

  /** A queue pair in RESET. Any `cap` that is left out gets a default. */
  create_qp(init: QpInitAttr): Qp<Pd<Device>> {
    const checked = readQpInit(init, this.lifetime);
    this.#admit('max_qp');
    return new Qp(this, checked, this.device.context.nextQpn());
  }

  /** @internal Queue pair 1, which the connection manager's datagrams go to. */
  createManagementQp(init: QpInitAttr): Qp<Pd<Device>> {
    const checked = readQpInit(init, this.lifetime);
    this.#admit('max_qp');
    if (this.device.context.queuePairs.has(MANAGEMENT_QPN))
      throw new VerbsError('EBUSY', 'QP 1 exists already');
    return new Qp(this, checked, MANAGEMENT_QPN);
  }

  /**
   * A receive queue that RC and UD queue pairs can share. `max_sge` defaults to 1. As in libibverbs, `srq_limit`
   * is ignored here: `modify_srq` sets it.
   */
  create_srq(init: { max_wr: number; max_sge?: number; srq_limit?: number }): Srq<Pd<Device>> {
    const given = fields('init', init, ['max_wr', 'max_sge', 'srq_limit']);
    const depth = integer('max_wr', given.max_wr, 1, LIMITS.max_srq_wr);
    const maxSge = integer('max_sge', given.max_sge ?? 1, 0, LIMITS.max_srq_sge);
    this.#admit('max_srq');
    return new Srq(this, depth, maxSge);
  }

  /** An address handle, for UD sends. */
  create_ah(ah_attr: AhAttr): Ah<Pd<Device>> {
    const { port } = this.device;
    const destination = port.parse('ah_attr', ah_attr);
    this.#admit('max_ah');
    return new Ah(this, port.resolve(destination));
  }

  /** An address handle for the reply to a UD receive. `grh` starts with that receive's first 40 bytes. */
  create_ah_from_wc(wc: Pick<WorkCompletion<unknown>, 'src_port'>, grh: Bytes): Ah<Pd<Device>> {
    const { src_port: sourcePort = 0 }: Unchecked<typeof wc> = object('wc', wc);
    const view = bytes('grh', grh);
    const header = view.length < GRH_BYTES ? undefined : readGrh(view);
    if (header === undefined) throw badArgument('grh', grh, 'the first 40 bytes of a UD receive');
    const index = this.device.port.networks.findIndex((network) => network.gid.equals(header.destination));
    return this.create_ah({
      dgid: header.source.toString(),
      sgid_index: index < 0 ? undefined : index + 1,
      traffic_class: header.trafficClass,
      udp_port: replyPort(integer('wc.src_port', sourcePort, 0, 0xffff)),
    });
  }

  /** @internal The lifetime of something that belongs to this domain, and depends on `others` too. */
  adopt(noun: string, quota: Quota, teardown: Teardown, others: Lifetime[] = []): Lifetime {
    return new Lifetime(noun, teardown, this.lifetime.quotas, quota, [this.lifetime, ...others]);
  }

  /** Comes after the arguments have been read, since their getters may have closed something. */
  #admit(quota: Quota): void {
    this.lifetime.check();
    this.lifetime.quotas.check(quota);
  }

  #register<Contents extends Bytes | undefined>(
    memory: Memory,
    rights: number,
    start: number | undefined,
    buffer: Contents,
  ): Mr<Contents, Pd<Device>> {
    const grant = this.#issue('region', memory.pageOffset);
    grant.cover(memory, 0, start ?? grant.start, memory.length, rights | Right.GATHER);
    return new Mr(this, grant, buffer, 0);
  }

  #issue(kind: Grant['kind'], pageOffset: number): Grant {
    const { keys, runtime } = this.device.context;
    const grant = new Grant(kind, this.domain.id);
    keys.issue(grant);
    grant.length = 0;
    grant.start = addressFor(keys.table, grant, pageOffset, runtime.random32());
    return grant;
  }
}
