#pragma once

// The calls on a connected TCP socket that Node lacks. Failures are negative errnos.

#include <sys/uio.h>

#include <cstdint>
#include <span>

namespace soft_rdma {

struct TcpProbing {
  // 0 turns keep-alive off.
  int idleSeconds;
  int intervalSeconds;
  int count;
  // The longest pause between two retransmissions or window probes. 0 leaves the kernel's two minutes.
  int longestPauseMs;
};

// The row of lib/base/native-types.ts.
struct TcpState {
  int32_t queuedBytes;
  int32_t unansweredSegments;
  int32_t unansweredProbes;
  int32_t sinceAckMs;
  int32_t sinceSendMs;
  int32_t leastRoundTripUs;
};

// A descriptor of our own for the TCP socket `fd`, with Nagle's algorithm off.
int duplicateTcp(int fd, const TcpProbing& probing);

int sendTcp(int fd, std::span<const uint8_t> bytes);
int sendTcpPieces(int fd, std::span<iovec> pieces);
int receiveTcp(int fd, std::span<uint8_t> into);
// How many of the bytes that the kernel has taken it has yet to transmit.
int countUntransmitted(int fd);
int readTcpState(int fd, TcpState& state);

}  // namespace soft_rdma
