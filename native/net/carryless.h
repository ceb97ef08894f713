#pragma once

// The few 128-bit operations that CRC folding needs, so that it is written once for x86-64 and arm64.

#include <cstdint>

#if defined(__x86_64__)

#include <immintrin.h>

#define SOFT_RDMA_CARRYLESS __attribute__((target("pclmul,sse4.1")))

namespace soft_rdma::carryless {

using Block = __m128i;

SOFT_RDMA_CARRYLESS inline Block load(const uint8_t* bytes) {
  return _mm_loadu_si128(reinterpret_cast<const Block*>(bytes));
}
SOFT_RDMA_CARRYLESS inline Block make(uint64_t low, uint64_t high) {
  return _mm_set_epi64x(static_cast<int64_t>(high), static_cast<int64_t>(low));
}
SOFT_RDMA_CARRYLESS inline Block multiplyLow(Block a, Block b) { return _mm_clmulepi64_si128(a, b, 0x00); }
SOFT_RDMA_CARRYLESS inline Block multiplyHigh(Block a, Block b) { return _mm_clmulepi64_si128(a, b, 0x11); }
SOFT_RDMA_CARRYLESS inline Block highToLow(Block a) { return _mm_srli_si128(a, 8); }
SOFT_RDMA_CARRYLESS inline uint32_t thirdWord(Block a) { return _mm_extract_epi32(a, 2); }
// An index of 0xff picks zero.
SOFT_RDMA_CARRYLESS inline Block pick(Block a, Block indices) { return _mm_shuffle_epi8(a, indices); }

}  // namespace soft_rdma::carryless

#elif defined(__aarch64__)

#include <arm_neon.h>

#if defined(__clang__)
#define SOFT_RDMA_CARRYLESS __attribute__((target("crypto")))
#else
#define SOFT_RDMA_CARRYLESS __attribute__((target("+crypto")))
#endif

namespace soft_rdma::carryless {

using Block = uint64x2_t;

inline Block load(const uint8_t* bytes) { return vreinterpretq_u64_u8(vld1q_u8(bytes)); }
inline Block make(uint64_t low, uint64_t high) { return Block{low, high}; }
SOFT_RDMA_CARRYLESS inline Block multiplyLow(Block a, Block b) {
  return vreinterpretq_u64_p128(vmull_p64(vgetq_lane_u64(a, 0), vgetq_lane_u64(b, 0)));
}
SOFT_RDMA_CARRYLESS inline Block multiplyHigh(Block a, Block b) {
  return vreinterpretq_u64_p128(vmull_high_p64(vreinterpretq_p64_u64(a), vreinterpretq_p64_u64(b)));
}
inline Block highToLow(Block a) { return vextq_u64(a, vdupq_n_u64(0), 1); }
inline uint32_t thirdWord(Block a) { return vgetq_lane_u32(vreinterpretq_u32_u64(a), 2); }
// An index of 0xff picks zero.
inline Block pick(Block a, Block indices) {
  return vreinterpretq_u64_u8(vqtbl1q_u8(vreinterpretq_u8_u64(a), vreinterpretq_u8_u64(indices)));
}

}  // namespace soft_rdma::carryless

#endif
