#pragma once

// Between table rows, one for each packet, and datagrams, which under GSO and GRO hold many. No system calls.

#include <cstddef>
#include <cstdint>
#include <span>

#include "native/net/gid.h"
#include "native/net/icrc.h"

namespace soft_rdma {

struct UdpPeer {
  UdpEndpoint endpoint;
  uint8_t trafficClass;
  uint8_t hopLimit;
};

// The row of lib/base/native-types.ts.
struct UdpRow {
  uint32_t offset;
  uint32_t length;
  UdpPeer peer;
  int32_t outcome;
};
static_assert(sizeof(UdpRow) == 32);

// Packets of `segmentBytes` each that lie back to back; the last may be shorter.
struct Datagram {
  UdpPeer peer;
  size_t offset;
  size_t length;
  size_t segmentBytes;
};

struct SealedRows {
  Datagram datagram;
  size_t count;
};

// Joins rows into datagrams to send.
class RowSealer {
 public:
  explicit RowSealer(const UdpEndpoint& local) : local_(local) {}

  // Takes as many leading rows as fit one datagram, and gives them their ICRCs and outcomes. The count is 0
  // if the first row cannot be sent; its outcome then says why.
  SealedRows seal(std::span<uint8_t> bytes, std::span<UdpRow> rows);

 private:
  UdpEndpoint local_;
  IcrcFlow flow_;
};

// Splits received datagrams into rows and checks their ICRCs.
class DatagramSplitter {
 public:
  explicit DatagramSplitter(const UdpEndpoint& local) : local_(local) {}

  // Returns the number of rows filled. `datagram` lies within `bytes`; a `segmentBytes` of 0 means one
  // packet.
  size_t split(const Datagram& datagram, std::span<const uint8_t> bytes, std::span<UdpRow> rows);

 private:
  UdpEndpoint local_;
  IcrcFlow flow_;
  // Sockets start each datagram at IPv4 id 0, while Linux Soft-RoCE counts on.
  bool senderCounts_ = false;
  uint16_t nextId_ = 0;
};

}  // namespace soft_rdma
