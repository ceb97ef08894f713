#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cassert>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "native/net/icrc.h"

namespace soft_rdma {

inline UdpEndpoint consumeEndpoint(FuzzedDataProvider& input, bool ipv4) {
  const auto address = input.ConsumeIntegral<uint32_t>();
  Gid gid = Gid::of(in_addr{address});
  if (!ipv4) gid.bytes[0] = 0xfd;
  return {gid, input.ConsumeIntegral<uint16_t>()};
}

inline uint32_t storedIcrc(std::span<const uint8_t> payload) {
  uint32_t icrc = 0;
  std::memcpy(&icrc, payload.last(kIcrcBytes).data(), kIcrcBytes);
  return icrc;
}

// The slow way: the whole IP packet, through the table kernel.
inline uint32_t expectedIcrc(const UdpEndpoint& from, const UdpEndpoint& to, std::span<const uint8_t> payload,
                             size_t id) {
  std::vector<uint8_t> packet;
  const auto words = [&](std::initializer_list<size_t> values) {
    for (const size_t value : values) packet.insert(packet.end(), {uint8_t(value >> 8), uint8_t(value)});
  };
  const bool ipv4 = from.gid.isIpv4();
  const size_t udpBytes = 8 + payload.size();
  if (ipv4) {
    words({0x4500, 20 + udpBytes, id, 0x4000, 17, 0});
  } else {
    words({0x6000, 0, udpBytes, 17 << 8});
  }
  for (const Gid& gid : {from.gid, to.gid})
    packet.insert(packet.end(), gid.bytes.begin() + (ipv4 ? 12 : 0), gid.bytes.end());
  words({from.port, to.port, udpBytes, 0});
  packet.insert(packet.end(), payload.begin(), payload.end());
  return icrcOfIpPacket(packet, crc32::kernels().back().run).value();
}

}  // namespace soft_rdma
