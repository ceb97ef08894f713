#include "native/net/icrc.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <array>
#include <cstring>

namespace soft_rdma {
namespace {

constexpr size_t kMaxIpHeaderBytes = 60;
// The ICRC starts from a register of ones and eight 0xff bytes, which stand for InfiniBand's local header.
constexpr uint32_t kRegisterBeforeIp = crc32::multiply(0xffffffff, crc32::power(crc32::kX, 32));

// How far before the payload the fields start that change from packet to packet.
constexpr size_t kToUdpLength = sizeof(udphdr) - offsetof(udphdr, len);
constexpr size_t kToIpv4Length = sizeof(udphdr) + sizeof(iphdr) - offsetof(iphdr, tot_len);
constexpr size_t kToIpv4Id = sizeof(udphdr) + sizeof(iphdr) - offsetof(iphdr, id);
constexpr size_t kToIpv6Length = sizeof(udphdr) + sizeof(ip6_hdr) - offsetof(ip6_hdr, ip6_plen);

// The register after IP and UDP headers, which are changed: what a router may rewrite counts as ones.
uint32_t digestHeaders(std::span<uint8_t> headers, crc32::Function crc) {
  const auto mask = [&](size_t offset, size_t bytes) { std::memset(&headers[offset], 0xff, bytes); };
  if (headers[0] >> 4 == 4) {
    mask(offsetof(iphdr, tos), 1);
    mask(offsetof(iphdr, ttl), 1);
    mask(offsetof(iphdr, check), 2);
  } else {
    headers[0] |= 0x0f;  // The traffic class and flow label.
    mask(1, 3);
    mask(offsetof(ip6_hdr, ip6_hlim), 1);
  }
  mask(headers.size() - 2, 2);  // The UDP checksum.
  return crc(kRegisterBeforeIp, headers.data(), headers.size());
}

// Byte 4 of the base transport header holds congestion marks, and counts as ones too.
uint32_t digestPayload(uint32_t start, std::span<const uint8_t> payload, crc32::Function crc) {
  const uint64_t toOnes = payload[4] ^ 0xffU;
  return ~crc(start | (toOnes << 32), payload.data(), payload.size() - kIcrcBytes);
}

template <typename IpHeader>
uint32_t digestHeaders(const IpHeader& ip, const udphdr& udp, crc32::Function crc) {
  std::array<uint8_t, sizeof ip + sizeof udp> headers{};
  std::memcpy(headers.data(), &ip, sizeof ip);
  std::memcpy(&headers[sizeof ip], &udp, sizeof udp);
  return digestHeaders(headers, crc);
}

using ByteTables = std::array<std::array<uint32_t, 256>, 2>;

// What a 16-bit header field that starts `Distance` bytes before the payload adds to the register there.
template <size_t Distance>
uint32_t fieldTerm(size_t value) {
  static constexpr ByteTables kTerms = [] {
    constexpr uint32_t kShift = crc32::power(crc32::kX, 8 * Distance);
    ByteTables terms{};
    for (uint32_t byte = 0; byte < 256; byte++) {
      terms[0][byte] = crc32::multiply(byte << 8, kShift);
      terms[1][byte] = crc32::multiply(byte, kShift);
    }
    return terms;
  }();
  return kTerms[0][value & 0xff] ^ kTerms[1][(value >> 8) & 0xff];
}

// By the low and the high byte of a payload's length, two factors that take a register from its ICRC back to
// the id.
constexpr ByteTables kRewinds = [] {
  constexpr uint32_t kOneByte = crc32::power(crc32::kInverseX, 8);
  constexpr uint32_t kManyBytes = crc32::power(kOneByte, 256);
  ByteTables factors{};
  factors[0][0] = crc32::power(kOneByte, kToIpv4Id - kIcrcBytes);
  factors[1][0] = crc32::kOne;
  for (size_t byte = 1; byte < 256; byte++) {
    factors[0][byte] = crc32::multiply(factors[0][byte - 1], kOneByte);
    factors[1][byte] = crc32::multiply(factors[1][byte - 1], kManyBytes);
  }
  return factors;
}();

}  // namespace

std::optional<uint32_t> icrcOfIpPacket(std::span<const uint8_t> packet, crc32::Function crc) {
  if (packet.empty()) return std::nullopt;
  size_t ipBytes = 0;
  if (packet[0] >> 4 == 4) ipBytes = size_t{4} * (packet[0] & 0x0fU);
  if (packet[0] >> 4 == 6) ipBytes = sizeof(ip6_hdr);
  const size_t headerBytes = ipBytes + sizeof(udphdr);
  if (ipBytes < sizeof(iphdr) || packet.size() < headerBytes + kMinPayloadBytes) return std::nullopt;
  std::array<uint8_t, kMaxIpHeaderBytes + sizeof(udphdr)> headers{};
  std::memcpy(headers.data(), packet.data(), headerBytes);
  return digestPayload(digestHeaders(std::span(headers).first(headerBytes), crc), packet.subspan(headerBytes),
                       crc);
}

void IcrcFlow::aim(const UdpEndpoint& source, const UdpEndpoint& destination) {
  if (source == source_ && destination == destination_) return;
  source_ = source;
  destination_ = destination;
  ipv4_ = source.gid.isIpv4();
  fixedRegister_ = digestFixedFields();
}

uint16_t IcrcFlow::seal(std::span<uint8_t> payload, uint16_t id) const {
  if (!ipv4_) id = 0;
  const uint32_t icrc = compute(payload, id);
  std::memcpy(payload.last(kIcrcBytes).data(), &icrc, kIcrcBytes);
  return id;
}

std::optional<uint16_t> IcrcFlow::check(std::span<const uint8_t> payload, uint16_t guessedId) const {
  if (!ipv4_) guessedId = 0;
  uint32_t difference = 0;
  std::memcpy(&difference, payload.last(kIcrcBytes).data(), kIcrcBytes);
  difference ^= compute(payload, guessedId);
  if (difference == 0) return guessedId;
  if (!ipv4_) return std::nullopt;
  // A CRC is linear: run backwards to the id, the difference is the error in the guess, unless more is wrong.
  const uint32_t rewind =
      crc32::multiply(kRewinds[0][payload.size() & 0xff], kRewinds[1][payload.size() >> 8]);
  const uint32_t error = crc32::multiply(difference, rewind);
  if (error > UINT16_MAX) return std::nullopt;
  return guessedId ^ ntohs(static_cast<uint16_t>(error));
}

uint32_t IcrcFlow::compute(std::span<const uint8_t> payload, uint16_t id) const {
  const size_t udpBytes = sizeof(udphdr) + payload.size();
  const uint32_t ipTerms = ipv4_
                               ? fieldTerm<kToIpv4Length>(sizeof(iphdr) + udpBytes) ^ fieldTerm<kToIpv4Id>(id)
                               : fieldTerm<kToIpv6Length>(udpBytes);
  return digestPayload(fixedRegister_ ^ ipTerms ^ fieldTerm<kToUdpLength>(udpBytes), payload, crc_);
}

uint32_t IcrcFlow::digestFixedFields() const {
  udphdr udp{};
  udp.source = htons(source_.port);
  udp.dest = htons(destination_.port);
  if (ipv4_) {
    iphdr ip{};
    ip.version = 4;
    ip.ihl = sizeof ip / 4;
    ip.frag_off = htons(IP_DF);
    ip.protocol = IPPROTO_UDP;
    ip.saddr = source_.gid.ipv4().s_addr;
    ip.daddr = destination_.gid.ipv4().s_addr;
    return digestHeaders(ip, udp, crc_);
  }
  ip6_hdr ip{};
  ip.ip6_vfc = 6 << 4;
  ip.ip6_nxt = IPPROTO_UDP;
  ip.ip6_src = source_.gid.ipv6();
  ip.ip6_dst = destination_.gid.ipv6();
  return digestHeaders(ip, udp, crc_);
}

}  // namespace soft_rdma
