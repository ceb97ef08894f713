#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// The CRC-32 of Ethernet and zlib. Polynomials are bit-reflected, as its register is: bit 31 stands for x^0.
namespace soft_rdma::crc32 {

inline constexpr uint32_t kPolynomial = 0xedb88320;
inline constexpr uint32_t kOne = 0x80000000;
inline constexpr uint32_t kX = kOne >> 1;
inline constexpr uint32_t kInverseX = (kPolynomial << 1) | 1;

constexpr uint32_t multiply(uint32_t left, uint32_t right) {
  uint32_t product = 0;
  for (int bit = 31; bit >= 0; bit--) {
    product ^= right * ((left >> bit) & 1);
    right = (right >> 1) ^ (kPolynomial * (right & 1));
  }
  return product;
}

constexpr uint32_t power(uint32_t base, size_t exponent) {
  uint32_t result = kOne;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return result;
}

inline constexpr size_t kMinBytes = 8;

// The register after at least kMinBytes, the first eight of them XORed with little-endian `head`. The low
// half of `head` is thus the register to start from, and the high half alters bytes 4 to 7 without a copy.
using Function = uint32_t (*)(uint64_t head, const uint8_t* bytes, size_t length);

struct Kernel {
  std::string_view name;
  Function run;
};

// Those that this CPU can run, best first.
std::span<const Kernel> kernels();

}  // namespace soft_rdma::crc32
