"""An RC queue pair on rxe0, driven by one JSON call per line. It mirrors OurEnd in ends.js."""
import hashlib
import json
import socket
import sys

import pyverbs.enums as e
from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

RIGHTS = (e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
          | e.IBV_ACCESS_REMOTE_ATOMIC)
ATOMICS = (e.IBV_WR_ATOMIC_CMP_AND_SWP, e.IBV_WR_ATOMIC_FETCH_AND_ADD)
DEPTH = 256
FIRST_PSN = 0xFFFF00  # so that every test crosses the wrap


class End:
    def __init__(self, gid_index, length):
        self.gid_index = gid_index
        self.context = Context(name="rxe0")
        self.pd = PD(self.context)
        self.cq = CQ(self.context, 2 * DEPTH)
        self.mr = MR(self.pd, length, RIGHTS)
        cap = QPCap(max_send_wr=DEPTH, max_recv_wr=DEPTH)
        self.qp = QP(self.pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, cap=cap))

    def describe(self):
        gid = self.context.query_gid(1, self.gid_index).gid
        return {"endpoint": {"qp_num": self.qp.qp_num, "psn": FIRST_PSN, "gid": gid},
                "memory": {"addr": self.mr.buf, "rkey": self.mr.rkey}}

    def connect(self, peer, mtu):
        route = GlobalRoute(dgid=GID(peer["gid"]), sgid_index=self.gid_index, hop_limit=64)
        attr = QPAttr(port_num=1, path_mtu=mtu)
        attr.ah_attr = AHAttr(port_num=1, is_global=1, gr=route)
        attr.qp_access_flags = RIGHTS
        attr.dest_qp_num, attr.rq_psn, attr.sq_psn = peer["qp_num"], peer["psn"], FIRST_PSN
        attr.max_rd_atomic = attr.max_dest_rd_atomic = 16
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 16, 7, 7, 12
        self.qp.to_rts(attr)

    def fill(self, seed):
        self.mr.write(hashlib.shake_128(seed.encode()).digest(self.mr.length), self.mr.length)

    def digest(self):
        return hashlib.sha256(self.mr.read(self.mr.length, 0)).hexdigest()

    def sge(self, piece):
        return [SGE(self.mr.buf + piece["offset"], piece["length"], self.mr.lkey)]

    def receive(self, pieces):
        for index, piece in enumerate(pieces):
            self.qp.post_recv(RecvWR(wr_id=index, num_sge=1, sg=self.sge(piece)))

    def post(self, requests):
        for index, request in enumerate(requests):
            wr = SendWR(wr_id=index, opcode=request["opcode"], num_sge=1, sg=self.sge(request))
            wr.imm_data = socket.htonl(request.get("imm_data", 0))
            if request["opcode"] in ATOMICS:
                operands = (int(request[name]) for name in ("compare_add", "swap"))
                wr.set_wr_atomic(request["rkey"], request["remote_addr"], *operands)
            else:
                wr.set_wr_rdma(request["rkey"], request["remote_addr"])
            self.qp.post_send(wr)

    def completions(self, count):
        found = []
        while len(found) < count:
            found += self.cq.poll(count - len(found))[1]
        return [{"wr_id": wc.wr_id, "status": wc.status, "opcode": wc.opcode, "byte_len": wc.byte_len,
                 "wc_flags": wc.wc_flags, "imm_data": socket.ntohl(wc.imm_data & 0xFFFFFFFF)} for wc in found]


end = End(*map(int, sys.argv[1:]))
for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(getattr(end, name)(*arguments)), flush=True)
