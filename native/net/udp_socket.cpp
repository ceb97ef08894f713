#include "native/net/udp_socket.h"

#include <linux/errqueue.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "native/system_call.h"

// Sends and receives go through syscall(), as the C library's wrappers pay for thread cancellation each time.

namespace soft_rdma {
namespace {

constexpr size_t kMaxSegments = 128;
constexpr size_t kMaxSegmentsOfOlderKernels = 64;
constexpr int kSendTries = 3;
constexpr size_t kNeverFull = SIZE_MAX;

template <typename Value>
void addControl(msghdr& header, int level, int type, Value value) {
  auto* control =
      reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(header.msg_control) + header.msg_controllen);
  control->cmsg_len = CMSG_LEN(sizeof value);
  control->cmsg_level = level;
  control->cmsg_type = type;
  std::memcpy(CMSG_DATA(control), &value, sizeof value);
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

void readControl(msghdr& header, Datagram& datagram) {
  for (cmsghdr* control = CMSG_FIRSTHDR(&header); control != nullptr;
       control = CMSG_NXTHDR(&header, control)) {
    const auto is = [&](int level, int type) {
      return control->cmsg_level == level && control->cmsg_type == type;
    };
    // All are little-endian integers, and IP_TOS has a single byte.
    const uint8_t* value = CMSG_DATA(control);
    if (is(IPPROTO_UDP, kUdpGro)) datagram.segmentBytes = value[0] | (size_t{value[1]} << 8);
    if (is(IPPROTO_IP, IP_TOS) || is(IPPROTO_IPV6, IPV6_TCLASS)) datagram.peer.trafficClass = value[0];
    if (is(IPPROTO_IP, IP_TTL) || is(IPPROTO_IPV6, IPV6_HOPLIMIT)) datagram.peer.hopLimit = value[0];
  }
}

}  // namespace

std::shared_ptr<UdpBuffers> UdpBuffers::map() {
  void* memory =
      mmap(nullptr, sizeof(UdpBuffers), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, sizeof(UdpBuffers), MADV_NOHUGEPAGE);
  return {static_cast<UdpBuffers*>(memory), [](UdpBuffers* buffers) { munmap(buffers, sizeof *buffers); }};
}

UdpSocket::UdpSocket(const BoundUdp& bound, std::shared_ptr<UdpBuffers> buffers)
    : bound_(bound),
      buffers_(std::move(buffers)),
      sealer_(bound.endpoint),
      splitter_(bound.endpoint),
      maxSegments_(bound.canSegment ? kMaxSegments : 1) {
  for (size_t slot = 0; slot < incoming_.size(); slot++) {
    Envelope& envelope = incomingEnvelopes_[slot];
    envelope.bytes = {&buffers_->receiveBytes[slot * UdpBuffers::kSlotBytes], UdpBuffers::kMaxDatagramBytes};
    msghdr& header = incoming_[slot].msg_hdr;
    header.msg_name = &envelope.address;
    header.msg_iov = &envelope.bytes;
    header.msg_iovlen = 1;
    header.msg_control = envelope.control.data();
    resetSlot(slot);
  }
}

size_t UdpSocket::send(size_t first, size_t end) {
  while (first < end) {
    size_t messages = 0;
    while (first < end && messages < kSendBatch) {
      const size_t count = seal(first, std::min(end - first, maxSegments_), outgoingEnvelopes_[messages],
                                outgoing_[messages].msg_hdr);
      if (count != 0) outgoingRows_[messages++] = {first, count};
      first += std::max<size_t>(count, 1);
    }
    if (const size_t full = flush(messages); full != kNeverFull) return full;
  }
  return end;
}

// Makes one message out of rows from `first` on. Returns how many it took, or 0 if that row is refused.
size_t UdpSocket::seal(size_t first, size_t maxRows, Envelope& envelope, msghdr& header) {
  const auto rows = std::span(buffers_->sendTable).subspan(first, maxRows);
  if (bound_.isGroup) {
    rows.front().outcome = -EOPNOTSUPP;
    return 0;
  }
  const auto [datagram, count] = sealer_.seal(buffers_->sendBytes, rows);
  if (count == 0) return 0;
  envelope.address = SocketAddress::of(datagram.peer.endpoint, bound_.interfaceIndex);
  envelope.bytes = {&buffers_->sendBytes[datagram.offset], datagram.length};
  header.msg_name = &envelope.address;
  header.msg_namelen = envelope.address.size();
  header.msg_iov = &envelope.bytes;
  header.msg_iovlen = 1;
  header.msg_control = envelope.control.data();
  header.msg_controllen = 0;
  const bool ipv4 = envelope.address.isIpv4();
  const int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
  const UdpPeer& peer = datagram.peer;
  if (count > 1) addControl(header, IPPROTO_UDP, kUdpSegment, static_cast<uint16_t>(datagram.segmentBytes));
  if (peer.trafficClass != 0) addControl(header, level, ipv4 ? IP_TOS : IPV6_TCLASS, int{peer.trafficClass});
  if (peer.hopLimit != 0) addControl(header, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, int{peer.hopLimit});
  return count;
}

// Sends the sealed messages. Returns the first row that found the socket full, or kNeverFull.
size_t UdpSocket::flush(size_t messages) {
  for (size_t next = 0; next < messages;) {
    const int result = transmit(&outgoing_[next], messages - next);
    if (result > 0) {
      next += result;
      continue;
    }
    const RowRange rows = outgoingRows_[next++];
    if (result == -EAGAIN) return rows.first;
    if (rows.count == 1) {
      buffers_->sendTable[rows.first].outcome = result;
    } else if (const size_t full = sendApart(rows, result); full != kNeverFull) {
      return full;
    }
  }
  return kNeverFull;
}

// Sends one by one the rows of a message that failed with `error`, which tells whether GSO was to blame: the
// same errno can mean a bad destination. Returns as `flush` does.
size_t UdpSocket::sendApart(RowRange rows, int error) {
  const bool maybeGso = error == -EINVAL || error == -EIO || error == -EOPNOTSUPP;
  for (size_t row = rows.first; row < rows.first + rows.count; row++) {
    Envelope envelope{};
    mmsghdr message{};
    if (seal(row, 1, envelope, message.msg_hdr) == 0) continue;
    const int result = transmit(&message, 1);
    if (result == -EAGAIN) return row;
    if (result < 0) {
      buffers_->sendTable[row].outcome = result;
    } else if (row == rows.first && maybeGso) {
      maxSegments_ =
          std::min(maxSegments_, rows.count > kMaxSegmentsOfOlderKernels ? kMaxSegmentsOfOlderKernels : 1);
    }
  }
  return kNeverFull;
}

// The number of messages sent, or the first one's negative errno.
int UdpSocket::transmit(mmsghdr* messages, size_t count) {
  // An ICMP error about any peer fails the next call, whatever that call is for.
  for (int tries = 1;; tries++) {
    const int result = transmitOnce(messages, count);
    if (result == -EAGAIN) return result;
    if (result != static_cast<int>(count)) mayHoldErrors_ = true;
    if (result > 0 || tries == kSendTries) return result;
  }
}

int UdpSocket::transmitOnce(mmsghdr* messages, size_t count) const {
  const msghdr& header = messages->msg_hdr;
  if (count > 1 || header.msg_controllen != 0) {
    return systemCall([&] { return syscall(SYS_sendmmsg, bound_.fd, messages, count, 0); });
  }
  const int result = systemCall([&] {
    return syscall(SYS_sendto, bound_.fd, header.msg_iov->iov_base, header.msg_iov->iov_len, 0,
                   header.msg_name, size_t{header.msg_namelen});
  });
  return result < 0 ? result : 1;
}

// One row for each queued error: the destination of the packet that caused it, and its errno.
int UdpSocket::receiveErrors() {
  size_t rows = 0;
  for (size_t read = 0; read < UdpBuffers::kErrorRows; read++) {
    SocketAddress address{};
    alignas(cmsghdr) std::array<uint8_t, 256> control{};
    msghdr header{};
    header.msg_name = &address;
    header.msg_namelen = sizeof address;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    mayHoldErrors_ = systemCall([&] { return recvmsg(bound_.fd, &header, MSG_ERRQUEUE); }) >= 0;
    if (!mayHoldErrors_) break;
    for (cmsghdr* each = CMSG_FIRSTHDR(&header); each != nullptr; each = CMSG_NXTHDR(&header, each)) {
      if (each->cmsg_level != (address.isIpv4() ? IPPROTO_IP : IPPROTO_IPV6) ||
          each->cmsg_type != (address.isIpv4() ? IP_RECVERR : IPV6_RECVERR))
        continue;
      sock_extended_err error{};
      std::memcpy(&error, CMSG_DATA(each), sizeof error);
      // The call that caused a local error has reported it.
      if (error.ee_origin == SO_EE_ORIGIN_LOCAL) continue;
      buffers_->receiveTable[rows++] = {0, 0, {address.endpoint(), 0, 0}, -static_cast<int>(error.ee_errno)};
    }
  }
  return static_cast<int>(rows);
}

int UdpSocket::receive() {
  // A stream of errors must not keep packets out, so those come in the same call.
  size_t rows = mayHoldErrors_ ? receiveErrors() : 0;
  const int messages = systemCall(
      [&] { return syscall(SYS_recvmmsg, bound_.fd, incoming_.data(), incoming_.size(), 0, nullptr); });
  if (messages < 0) {
    if (messages != -EAGAIN) mayHoldErrors_ = true;
    return static_cast<int>(rows);
  }
  for (size_t slot = 0; slot < static_cast<size_t>(messages); slot++) {
    Datagram datagram{{incomingEnvelopes_[slot].address.endpoint(), 0, 0},
                      slot * UdpBuffers::kSlotBytes,
                      incoming_[slot].msg_len,
                      0};
    readControl(incoming_[slot].msg_hdr, datagram);
    resetSlot(slot);
    rows +=
        splitter_.split(datagram, buffers_->receiveBytes, std::span(buffers_->receiveTable).subspan(rows));
  }
  return static_cast<int>(rows);
}

// The kernel overwrites these sizes, in the slots that it fills only.
void UdpSocket::resetSlot(size_t slot) {
  incoming_[slot].msg_hdr.msg_namelen = sizeof(SocketAddress);
  incoming_[slot].msg_hdr.msg_controllen = sizeof(Envelope::control);
}

}  // namespace soft_rdma
