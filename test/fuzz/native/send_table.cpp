// Any send table: each row is refused, or comes out of its datagram at the far end as it went in.

#include <array>

#include "native/net/udp_rows.h"
#include "test/fuzz/native/support.h"

using namespace soft_rdma;

namespace {

// Mostly rows that follow on from the one before, as those are the ones that get joined.
std::vector<UdpRow> consumeRows(FuzzedDataProvider& input) {
  std::vector<UdpRow> rows;
  UdpRow row{};
  while (input.remaining_bytes() != 0 && rows.size() < 200) {
    row.offset += row.length;
    switch (input.ConsumeIntegralInRange(0, 5)) {
      case 0:
        input.ConsumeData(&row, sizeof row);
        break;
      case 1:
        row.peer.endpoint = consumeEndpoint(input, input.ConsumeBool());
        break;
      case 2:
        row.length = input.ConsumeIntegral<uint16_t>();
        break;
      case 3:
        row.offset = input.ConsumeIntegral<uint16_t>();
        break;
      default:
        break;
    }
    rows.push_back(row);
  }
  return rows;
}

void checkArrival(const UdpEndpoint& local, Datagram datagram, std::span<const uint8_t> bytes,
                  std::span<const UdpRow> sent) {
  const UdpPeer peer = datagram.peer;
  datagram.peer.endpoint = local;
  std::vector<UdpRow> received(sent.size() + 1);
  assert(datagram.length <= kMaxPayloadBytes);
  assert(DatagramSplitter(peer.endpoint).split(datagram, bytes, received) == sent.size());
  for (size_t i = 0; i < sent.size(); i++) {
    assert(std::memcmp(&sent[i].peer, &peer, sizeof peer) == 0);
    assert(received[i].offset == sent[i].offset && received[i].length == sent[i].length);
    assert(sent[i].outcome == (local.gid.isIpv4() ? int(i) : 0) && received[i].outcome == sent[i].outcome);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const UdpEndpoint local = consumeEndpoint(input, input.ConsumeBool());
  std::vector<uint8_t> bytes(input.ConsumeIntegralInRange<size_t>(0, 100'000));
  std::vector<UdpRow> table = consumeRows(input);
  RowSealer sealer(local);
  for (std::span rows(table); !rows.empty();) {
    const auto [datagram, count] = sealer.seal(bytes, rows);
    if (count == 0) {
      assert(rows.front().outcome < 0);
    } else {
      checkArrival(local, datagram, bytes, rows.first(count));
    }
    rows = rows.subspan(count == 0 ? 1 : count);
  }
  return 0;
}
