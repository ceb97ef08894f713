#include "native/net/crc32.h"

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "native/copy/cpu.h"
#include "native/net/carryless.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace soft_rdma::crc32 {
namespace {

static_assert(std::endian::native == std::endian::little);

// kTables[n][byte] is the register after that byte and n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; byte++) tables[0][byte] = multiply(byte, kOne >> 8);
  for (size_t n = 1; n < tables.size(); n++) {
    for (size_t byte = 0; byte < 256; byte++) {
      tables[n][byte] = (tables[n - 1][byte] >> 8) ^ tables[0][tables[n - 1][byte] & 0xff];
    }
  }
  return tables;
}();

uint32_t byTable(uint64_t head, const uint8_t* bytes, size_t length) {
  for (; length >= 8; bytes += 8, length -= 8) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, 8);
    word ^= head;
    head = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) head ^= kTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (size_t i = 0; i < length; i++) head = (head >> 8) ^ kTables[0][(head ^ bytes[i]) & 0xff];
  return static_cast<uint32_t>(head);
}

#ifdef SOFT_RDMA_CARRYLESS

using carryless::Block, carryless::load, carryless::make, carryless::multiplyHigh, carryless::multiplyLow,
    carryless::pick;

// What moves each half of a block `Bytes` further along the message. A reflected product carries a factor
// x^33.
template <size_t Bytes>
SOFT_RDMA_CARRYLESS inline Block distance() {
  constexpr uint32_t kLow = power(kX, (8 * Bytes) + 64 - 33);
  constexpr uint32_t kHigh = power(kX, (8 * Bytes) - 33);
  return make(kLow, kHigh);
}

template <size_t Bytes>
SOFT_RDMA_CARRYLESS inline Block fold(Block block) {
  return multiplyLow(block, distance<Bytes>()) ^ multiplyHigh(block, distance<Bytes>());
}

// Sixteen bytes of this, used as indices, shift a block; the offset says how far and which way.
constexpr auto kShifts = [] {
  std::array<uint8_t, 48> indices{};
  for (size_t i = 0; i < indices.size(); i++) indices[i] = i / 16 == 1 ? i % 16 : 0xff;
  return indices;
}();

// Takes in the rest of a message whose earlier bytes are folded into `sum`, and reduces it to the register.
SOFT_RDMA_CARRYLESS inline uint32_t finish(Block sum, const uint8_t* bytes, size_t length) {
  for (; length >= 32; bytes += 32, length -= 32)
    sum = fold<32>(sum) ^ fold<16>(load(bytes)) ^ load(bytes + 16);
  if (length >= 16) {
    sum = fold<16>(sum) ^ load(bytes);
    bytes += 16;
    length -= 16;
  }
  if (length != 0) {
    const Block up = load(&kShifts[length]);
    const Block down = load(&kShifts[16 + length]);
    const Block tail = load(bytes + length - 16) & pick(make(~0ULL, ~0ULL), up);
    sum = fold<16>(pick(sum, up)) ^ pick(sum, down) ^ tail;
  }
  // Down to 96 bits, then Barrett's reduction.
  constexpr uint32_t kX95 = power(kX, 95);
  constexpr uint64_t kX95OverPolynomial = 0xb4e5b025f7011641;
  constexpr uint64_t kWholePolynomial = (uint64_t{kPolynomial} << 1) | 1;
  const Block rest = multiplyLow(sum, make(kX95, 0)) ^ carryless::highToLow(sum);
  const Block quotient = multiplyLow(rest, make(kX95OverPolynomial, 0));
  return carryless::thirdWord(rest ^ multiplyLow(quotient, make(kWholePolynomial, 0)));
}

SOFT_RDMA_CARRYLESS inline Block join(Block a, Block b, Block c, Block d) {
  return fold<48>(a) ^ fold<32>(b) ^ fold<16>(c) ^ d;
}

SOFT_RDMA_CARRYLESS uint32_t byBlocks(uint64_t head, const uint8_t* bytes, size_t length) {
  if (length < 16) return byTable(head, bytes, length);
  Block a = load(bytes) ^ make(head, 0);
  if (length < 64) return finish(a, bytes + 16, length - 16);
  Block b = load(bytes + 16);
  Block c = load(bytes + 32);
  Block d = load(bytes + 48);
  for (bytes += 64, length -= 64; length >= 64; bytes += 64, length -= 64) {
    a = fold<64>(a) ^ load(bytes);
    b = fold<64>(b) ^ load(bytes + 16);
    c = fold<64>(c) ^ load(bytes + 32);
    d = fold<64>(d) ^ load(bytes + 48);
  }
  return finish(join(a, b, c, d), bytes, length);
}

#endif

#if defined(__x86_64__)

#define SOFT_RDMA_WIDE __attribute__((target("pclmul,sse4.1,avx512f,avx512vl,vpclmulqdq")))

// The masked forms of broadcast and extract, because GCC 12 warns about the insides of the plain ones.
template <size_t Bytes>
SOFT_RDMA_WIDE inline __m512i foldOnto(__m512i lines, __m512i next) {
  constexpr int kXorOfThree = 0x96;
  const __m512i factors = _mm512_maskz_broadcast_i32x4(0xffff, distance<Bytes>());
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(lines, factors, 0x00),
                                   _mm512_clmulepi64_epi128(lines, factors, 0x11), next, kXorOfThree);
}

template <int Index>
SOFT_RDMA_WIDE inline Block quarter(__m512i line) {
  return _mm512_maskz_extracti32x4_epi32(0xf, line, Index);
}

SOFT_RDMA_WIDE uint32_t byLines(uint64_t head, const uint8_t* bytes, size_t length) {
  if (length < 256) return byBlocks(head, bytes, length);
  __m512i a = _mm512_loadu_si512(bytes) ^ _mm512_maskz_set1_epi64(1, static_cast<int64_t>(head));
  __m512i b = _mm512_loadu_si512(bytes + 64);
  __m512i c = _mm512_loadu_si512(bytes + 128);
  __m512i d = _mm512_loadu_si512(bytes + 192);
  for (bytes += 256, length -= 256; length >= 256; bytes += 256, length -= 256) {
    a = foldOnto<256>(a, _mm512_loadu_si512(bytes));
    b = foldOnto<256>(b, _mm512_loadu_si512(bytes + 64));
    c = foldOnto<256>(c, _mm512_loadu_si512(bytes + 128));
    d = foldOnto<256>(d, _mm512_loadu_si512(bytes + 192));
  }
  a = foldOnto<192>(a, foldOnto<128>(b, foldOnto<64>(c, d)));
  for (; length >= 64; bytes += 64, length -= 64) a = foldOnto<64>(a, _mm512_loadu_si512(bytes));
  return finish(join(quarter<0>(a), quarter<1>(a), quarter<2>(a), quarter<3>(a)), bytes, length);
}

#define SOFT_RDMA_HALF_WIDE __attribute__((target("pclmul,sse4.1,avx2,vpclmulqdq")))

SOFT_RDMA_HALF_WIDE inline __m256i loadPair(const uint8_t* bytes) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
}

template <size_t Bytes>
SOFT_RDMA_HALF_WIDE inline __m256i foldOnto(__m256i pairs, __m256i next) {
  const __m256i factors = _mm256_broadcastsi128_si256(distance<Bytes>());
  return _mm256_clmulepi64_epi128(pairs, factors, 0x00) ^ _mm256_clmulepi64_epi128(pairs, factors, 0x11) ^
         next;
}

// For CPUs that have the wide multiplication but no AVX-512.
SOFT_RDMA_HALF_WIDE uint32_t byPairs(uint64_t head, const uint8_t* bytes, size_t length) {
  if (length < 128) return byBlocks(head, bytes, length);
  __m256i a = loadPair(bytes) ^ _mm256_set_epi64x(0, 0, 0, static_cast<int64_t>(head));
  __m256i b = loadPair(bytes + 32);
  __m256i c = loadPair(bytes + 64);
  __m256i d = loadPair(bytes + 96);
  for (bytes += 128, length -= 128; length >= 128; bytes += 128, length -= 128) {
    a = foldOnto<128>(a, loadPair(bytes));
    b = foldOnto<128>(b, loadPair(bytes + 32));
    c = foldOnto<128>(c, loadPair(bytes + 64));
    d = foldOnto<128>(d, loadPair(bytes + 96));
  }
  a = foldOnto<96>(a, foldOnto<64>(b, foldOnto<32>(c, d)));
  const Block sum = fold<16>(_mm256_castsi256_si128(a)) ^ _mm256_extracti128_si256(a, 1);
  return finish(sum, bytes, length);
}

std::vector<Kernel> hardwareKernels() {
  const auto all = [](unsigned word, unsigned bits) { return (word & bits) == bits; };
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || !all(ecx, bit_PCLMUL | bit_SSE4_1)) return {};
  std::vector<Kernel> found;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && all(ecx, bit_VPCLMULQDQ)) {
    if (hasAvx512() && all(ebx, bit_AVX512VL)) found.push_back({"vpclmulqdq-512", byLines});
    if (hasAvx2()) found.push_back({"vpclmulqdq-256", byPairs});
  }
  found.push_back({"pclmulqdq", byBlocks});
  return found;
}

#elif defined(__aarch64__)

std::vector<Kernel> hardwareKernels() {
  if ((getauxval(AT_HWCAP) & HWCAP_PMULL) == 0) return {};
  return {{"pmull", byBlocks}};
}

#endif

}  // namespace

std::span<const Kernel> kernels() {
  // Never destroyed: a Worker may still be running while the process exits.
  static const auto* const kFound = [] {
    auto* found = new std::vector<Kernel>(hardwareKernels());
    found->push_back({"table", byTable});
    return found;
  }();
  return *kFound;
}

}  // namespace soft_rdma::crc32
