#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "native/net/crc32.h"
#include "native/net/gid.h"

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
  // Nearly free while the endpoints stay the same.
  void aim(const UdpEndpoint& source, const UdpEndpoint& destination);

  // Stores the ICRC that is right under IPv4 id `id`. Returns that id, or 0 on IPv6.
  uint16_t seal(std::span<uint8_t> payload, uint16_t id) const;

  // The IPv4 id under which the ICRC is right (0 on IPv6), if there is one. A right guess only saves time.
  [[nodiscard]] std::optional<uint16_t> check(std::span<const uint8_t> payload, uint16_t guessedId) const;

 private:
  [[nodiscard]] uint32_t compute(std::span<const uint8_t> payload, uint16_t id) const;
  [[nodiscard]] uint32_t digestFixedFields() const;

  crc32::Function crc_ = crc32::kernels().front().run;
  UdpEndpoint source_{};
  UdpEndpoint destination_{};
  bool ipv4_ = false;
  // The register after the headers with their lengths and id 0. A CRC is linear, so those are added later.
  uint32_t fixedRegister_ = digestFixedFields();
};

}  // namespace soft_rdma
