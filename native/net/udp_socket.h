#pragma once

#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "native/net/icrc.h"
#include "native/net/udp_open.h"
#include "native/net/udp_rows.h"

namespace soft_rdma {

// What a socket shares with JavaScript. Only the pages that traffic reaches are ever touched.
struct UdpBuffers {
  static constexpr size_t kSendRows = 1024;
  static constexpr size_t kReceiveSlots = 16;
  static constexpr size_t kErrorRows = 64;
  static constexpr size_t kMaxDatagramBytes = 65536;
  // One more cache line, so that the starts of the slots do not compete for one cache set.
  static constexpr size_t kSlotBytes = kMaxDatagramBytes + 64;

  // Null if there is no memory.
  static std::shared_ptr<UdpBuffers> map();

  alignas(64) std::array<uint8_t, size_t{512} << 10> sendBytes;
  alignas(64) std::array<UdpRow, kSendRows> sendTable;
  alignas(64) std::array<uint8_t, kReceiveSlots * kSlotBytes> receiveBytes;
  alignas(64)
      std::array<UdpRow, kErrorRows + (kReceiveSlots * kMaxDatagramBytes / kMinPayloadBytes)> receiveTable;
};

// Sends and receives RoCEv2 payloads in batches. It does not own the descriptor.
class UdpSocket {
 public:
  UdpSocket(const BoundUdp& bound, std::shared_ptr<UdpBuffers> buffers);
  UdpSocket(const UdpSocket&) = delete;
  UdpSocket& operator=(const UdpSocket&) = delete;

  // Sends rows `first` to `end`, which lie within the table. Returns the first that found the socket full, or
  // `end`.
  size_t send(size_t first, size_t end);

  // The number of rows received. A row of no bytes can stand for an ICMP error.
  int receive();

  [[nodiscard]] const BoundUdp& bound() const { return bound_; }

 private:
  static constexpr size_t kSendBatch = 64;

  // What a msghdr points to.
  struct Envelope {
    SocketAddress address;
    iovec bytes;
    // Segment size, traffic class and hop limit.
    alignas(cmsghdr) std::array<uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
  };

  struct RowRange {
    size_t first;
    size_t count;
  };

  size_t seal(size_t first, size_t maxRows, Envelope& envelope, msghdr& header);
  size_t flush(size_t messages);
  size_t sendApart(RowRange rows, int error);
  int transmit(mmsghdr* messages, size_t count);
  int transmitOnce(mmsghdr* messages, size_t count) const;
  int receiveErrors();
  void resetSlot(size_t slot);

  BoundUdp bound_;
  std::shared_ptr<UdpBuffers> buffers_;
  RowSealer sealer_;
  DatagramSplitter splitter_;
  size_t maxSegments_;
  // A call has failed, so the socket's queue of errors may hold something.
  bool mayHoldErrors_ = false;
  std::array<mmsghdr, kSendBatch> outgoing_{};
  std::array<Envelope, kSendBatch> outgoingEnvelopes_{};
  std::array<RowRange, kSendBatch> outgoingRows_{};
  std::array<mmsghdr, UdpBuffers::kReceiveSlots> incoming_{};
  std::array<Envelope, UdpBuffers::kReceiveSlots> incomingEnvelopes_{};
};

}  // namespace soft_rdma
