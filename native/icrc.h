#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "native/crc32.h"
#include "native/gid.h"

namespace soft_rdma {

inline constexpr size_t kIcrcBytes = 4;
// A base transport header and the ICRC.
inline constexpr size_t kMinPayloadBytes = 12 + kIcrcBytes;
inline constexpr size_t kMaxPayloadBytes = 65535 - 8;

// The ICRC of a whole IP packet that ends in the place for it; nothing if it is too short or not IP.
std::optional<uint32_t> icrcOfIpPacket(std::span<const uint8_t> packet, crc32::Function crc);

// Makes and checks the ICRCs of UDP payloads between two endpoints, where only the kernel sees the IP header.
// Payloads have kMinPayloadBytes to kMaxPayloadBytes. IPv4 packets are taken to have DF set and no options.
class IcrcFlow {
 public:
  IcrcFlow(const UdpEndpoint& source, const UdpEndpoint& destination)
      : source_(source), destination_(destination), ipv4_(source.gid.isIpv4()) {}

  // Stores the ICRC that is right under IPv4 id `id`. Returns that id, or 0 on IPv6.
  uint16_t seal(std::span<uint8_t> payload, uint16_t id);

  // The IPv4 id under which the ICRC is right (0 on IPv6), if there is one. A right guess only saves time.
  std::optional<uint16_t> check(std::span<const uint8_t> payload, uint16_t guessedId);

 private:
  uint32_t compute(std::span<const uint8_t> payload, uint16_t id);
  [[nodiscard]] uint32_t registerAfterHeaders(size_t payloadBytes) const;

  UdpEndpoint source_;
  UdpEndpoint destination_;
  bool ipv4_;
  crc32::Function crc_ = crc32::kernels().front().run;
  // Payloads come in runs of one length, whose headers differ only in the id.
  size_t runLength_ = 0;
  uint32_t runRegister_ = 0;
};

}  // namespace soft_rdma
