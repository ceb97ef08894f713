#include "native/copy/cacheless.h"

#include <algorithm>
#include <cstring>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#elif !defined(__aarch64__)
#error "soft-rdma runs on x64 and arm64"
#endif

namespace soft_rdma {
namespace {

#ifdef __x86_64__

[[gnu::target("avx512f")]] void copyLinesAvx512(uint8_t* target, const uint8_t* source, size_t lines) {
  for (size_t at = 0; at < lines * kLineBytes; at += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(target + at), _mm512_loadu_si512(source + at));
  }
}

// Each line is loaded before the one ahead of it is stored: a load waits for a store to the same page offset.
[[gnu::target("avx2")]] void copyLinesAvx2(uint8_t* target, const uint8_t* source, size_t lines) {
  if (lines == 0) return;
  auto* to = reinterpret_cast<__m256i*>(target);
  const auto* from = reinterpret_cast<const __m256i_u*>(source);
  __m256i low = _mm256_loadu_si256(from);
  __m256i high = _mm256_loadu_si256(from + 1);
  for (size_t line = 1; line < lines; ++line) {
    const __m256i nextLow = _mm256_loadu_si256(from + 2 * line);
    const __m256i nextHigh = _mm256_loadu_si256(from + 2 * line + 1);
    _mm256_stream_si256(to++, low);
    _mm256_stream_si256(to++, high);
    low = nextLow;
    high = nextHigh;
  }
  _mm256_stream_si256(to, low);
  _mm256_stream_si256(to + 1, high);
}

void copyLinesSse2(uint8_t* target, const uint8_t* source, size_t lines) {
#pragma GCC unroll 4
  for (size_t at = 0; at < lines * kLineBytes; at += 16) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(source + at)));
  }
}

std::vector<CachelessKernel> runnableKernels() {
  std::vector<CachelessKernel> kernels;
  if (hasAvx512()) kernels.push_back({.name = "avx512", .copyLines = copyLinesAvx512});
  if (hasAvx2()) kernels.push_back({.name = "avx2", .copyLines = copyLinesAvx2});
  kernels.push_back({.name = "sse2", .copyLines = copyLinesSse2});
  return kernels;
}

#else

void copyLinesStnp(uint8_t* target, const uint8_t* source, size_t lines) {
  for (size_t at = 0; at < lines * kLineBytes; at += kLineBytes) {
    asm volatile(
        "ldp q0, q1, [%1]\n"
        "ldp q2, q3, [%1, #32]\n"
        "stnp q0, q1, [%0]\n"
        "stnp q2, q3, [%0, #32]"
        :
        : "r"(target + at), "r"(source + at)
        : "v0", "v1", "v2", "v3", "memory");
  }
}

std::vector<CachelessKernel> runnableKernels() { return {{.name = "stnp", .copyLines = copyLinesStnp}}; }

#endif

}  // namespace

std::span<const CachelessKernel> cachelessKernels() {
  // Never destroyed: Workers may still be running while the process exits.
  static const auto* kernels = new std::vector<CachelessKernel>(runnableKernels());
  return *kernels;
}

void copyCacheless(const CachelessKernel& kernel, uint8_t* target, const uint8_t* source, size_t bytes) {
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(target) % kLineBytes);
  const size_t lines = (bytes - head) / kLineBytes;
  const size_t rest = head + lines * kLineBytes;
  // The partial lines are fetched while the whole ones stream out.
  if (head != 0) __builtin_prefetch(target, 1);
  if (rest != bytes) __builtin_prefetch(target + rest, 1);
  kernel.copyLines(target + head, source + head, lines);
  if (head != 0) std::memcpy(target, source, head);
  if (rest != bytes) std::memcpy(target + rest, source + rest, bytes - rest);
}

}  // namespace soft_rdma
