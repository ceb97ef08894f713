#include "native/net/udp_rows.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace soft_rdma {
namespace {

// With every header this stays under 64 KiB, beyond which the kernel splits a datagram early or refuses it.
constexpr size_t kMaxJoinedBytes = 65536 - 128;

int refusal(const UdpRow& row, const UdpEndpoint& local, size_t bytes) {
  if (row.length < kMinPayloadBytes || size_t{row.offset} + row.length > bytes) return -EINVAL;
  if (row.length > kMaxPayloadBytes) return -EMSGSIZE;
  if (row.peer.endpoint.gid.isIpv4() != local.gid.isIpv4()) return -EAFNOSUPPORT;
  return 0;
}

bool continues(const Datagram& datagram, const UdpRow& row) {
  return row.offset == datagram.offset + datagram.length && row.length <= datagram.segmentBytes &&
         datagram.length + row.length <= kMaxJoinedBytes &&
         std::memcmp(&row.peer, &datagram.peer, sizeof row.peer) == 0;
}

}  // namespace

SealedRows RowSealer::seal(std::span<uint8_t> bytes, std::span<UdpRow> rows) {
  // Each row is copied before it is checked, since JavaScript can hand the table to another thread.
  UdpRow row = rows.front();
  SealedRows sealed{{row.peer, row.offset, 0, row.length}, 0};
  if (const int error = refusal(row, local_, bytes.size()); error != 0) {
    rows.front().outcome = error;
    return sealed;
  }
  flow_.aim(local_, row.peer.endpoint);
  for (;;) {
    rows[sealed.count].outcome =
        flow_.seal(bytes.subspan(row.offset, row.length), static_cast<uint16_t>(sealed.count));
    sealed.datagram.length += row.length;
    if (++sealed.count == rows.size() || row.length < sealed.datagram.segmentBytes) return sealed;
    row = rows[sealed.count];
    if (!continues(sealed.datagram, row) || refusal(row, local_, bytes.size()) != 0) return sealed;
  }
}

size_t DatagramSplitter::split(const Datagram& datagram, std::span<const uint8_t> bytes,
                               std::span<UdpRow> rows) {
  // A train of runts takes one row, which bounds the table.
  const bool runts = datagram.segmentBytes != 0 && datagram.segmentBytes < kMinPayloadBytes;
  const size_t step = datagram.segmentBytes == 0 || runts ? datagram.length : datagram.segmentBytes;
  flow_.aim(datagram.peer.endpoint, local_);
  if (!senderCounts_) nextId_ = 0;
  size_t done = 0;
  size_t count = 0;
  while (count < rows.size() && (done < datagram.length || count == 0)) {
    const size_t offset = datagram.offset + done;
    const size_t length = std::min(step, datagram.length - done);
    int outcome = -EBADMSG;
    if (!runts && length >= kMinPayloadBytes && length <= kMaxPayloadBytes) {
      if (const auto id = flow_.check(bytes.subspan(offset, length), nextId_)) {
        outcome = *id;
        nextId_ = *id + 1;
        if (count == 0) senderCounts_ = *id != 0;
      }
    }
    rows[count++] = {static_cast<uint32_t>(offset), static_cast<uint32_t>(length), datagram.peer, outcome};
    done += length;
  }
  return count;
}

}  // namespace soft_rdma
