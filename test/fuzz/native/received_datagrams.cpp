// Any datagram with any segment size: rows tile it, no wrong ICRC passes, and a right one gives its IPv4 id.

#include <algorithm>
#include <cerrno>
#include <map>

#include "native/net/udp_rows.h"
#include "test/fuzz/native/support.h"

using namespace soft_rdma;

namespace {

// A fuzzer cannot guess an ICRC. Gives some segments a right one, and returns their ids by offset.
std::map<size_t, int> sealSome(FuzzedDataProvider& input, const Datagram& datagram, const UdpEndpoint& local,
                               std::span<uint8_t> bytes) {
  std::map<size_t, int> ids;
  const size_t step = datagram.segmentBytes != 0 ? datagram.segmentBytes : datagram.length;
  for (size_t offset = datagram.offset; offset < bytes.size() && input.ConsumeBool(); offset += step) {
    const auto payload = bytes.subspan(offset, std::min(step, bytes.size() - offset));
    if (payload.size() < kMinPayloadBytes || payload.size() > kMaxPayloadBytes) break;
    ids[offset] = local.gid.isIpv4() ? input.ConsumeIntegral<uint16_t>() : 0;
    const uint32_t icrc = expectedIcrc(datagram.peer.endpoint, local, payload, ids[offset]);
    std::memcpy(payload.last(kIcrcBytes).data(), &icrc, kIcrcBytes);
  }
  return ids;
}

void receiveOne(FuzzedDataProvider& input, const UdpEndpoint& local, DatagramSplitter& splitter) {
  const Datagram datagram{{consumeEndpoint(input, local.gid.isIpv4()), 0, 0},
                          input.ConsumeIntegralInRange<size_t>(0, 64),
                          input.ConsumeIntegralInRange<size_t>(0, input.ConsumeBool() ? 65536 : 255),
                          input.ConsumeIntegral<uint16_t>()};
  std::vector<uint8_t> bytes(datagram.offset + datagram.length);
  if (datagram.length != 0) input.ConsumeData(&bytes[datagram.offset], std::min<size_t>(datagram.length, 64));
  const auto ids = sealSome(input, datagram, local, bytes);

  // The share of the receive table that a datagram of this length may need.
  std::vector<UdpRow> rows(std::max<size_t>(1, (datagram.length + kMinPayloadBytes - 1) / kMinPayloadBytes));
  rows.resize(splitter.split(datagram, bytes, rows));
  size_t end = datagram.offset;
  for (const UdpRow& row : rows) {
    assert(row.offset == end && row.peer.endpoint == datagram.peer.endpoint);
    end += row.length;
    assert(!ids.contains(row.offset) || row.outcome == ids.at(row.offset));
    if (row.outcome == -EBADMSG) continue;
    const auto payload = std::span(bytes).subspan(row.offset, row.length);
    assert(storedIcrc(payload) == expectedIcrc(row.peer.endpoint, local, payload, row.outcome));
  }
  assert(!rows.empty() && end == bytes.size());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  const UdpEndpoint local = consumeEndpoint(input, input.ConsumeBool());
  DatagramSplitter splitter(local);
  for (int i = 0; i < 4 && input.remaining_bytes() != 0; i++) receiveOne(input, local, splitter);
  return 0;
}
