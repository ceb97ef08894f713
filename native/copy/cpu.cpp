#include "native/copy/cpu.h"

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <cstdio>
#include <string>
#endif

namespace soft_rdma {
namespace {

#ifdef __x86_64__

struct Registers {
  uint32_t eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// All zero for a leaf that this CPU lacks.
Registers cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  Registers r;
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

// Intel's leaf 4 and AMD's 0x8000001D have one layout: a subleaf for each cache, ended by type 0.
size_t largestListedCache(uint32_t leaf) {
  size_t largest = 0;
  for (uint32_t subleaf = 0; subleaf < 16; ++subleaf) {
    const Registers r = cpuid(leaf, subleaf);
    if ((r.eax & 0x1f) == 0) break;
    const size_t ways = (r.ebx >> 22) + 1;
    const size_t partitions = ((r.ebx >> 12) & 0x3ff) + 1;
    const size_t lineBytes = (r.ebx & 0xfff) + 1;
    const size_t sets = size_t{r.ecx} + 1;
    largest = std::max(largest, ways * partitions * lineBytes * sets);
  }
  return largest;
}

size_t reportedLlcBytes() {
  if (const size_t bytes = largestListedCache(4)) return bytes;
  constexpr uint32_t kTopologyExtensions = 1U << 22;
  if ((cpuid(0x80000001).ecx & kTopologyExtensions) != 0) {
    if (const size_t bytes = largestListedCache(0x8000001d)) return bytes;
  }
  // Older AMD: L3 in units of 512 KiB, L2 in KiB.
  const Registers r = cpuid(0x80000006);
  return std::max(size_t{r.edx >> 18} << 19, size_t{r.ecx >> 16} << 10);
}

bool systemSaves(uint32_t states) {
  if ((cpuid(1).ecx & bit_OSXSAVE) == 0) return false;
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & states) == states;
}

#else

size_t reportedLlcBytes() {
  size_t largest = 0;
  for (int index = 0; index < 16; ++index) {
    const std::string path = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index) + "/size";
    FILE* file = std::fopen(path.c_str(), "re");
    if (file == nullptr) continue;
    char kibibytes[24] = {};
    if (std::fgets(kibibytes, sizeof kibibytes, file) != nullptr) {
      largest = std::max(largest, static_cast<size_t>(std::strtoul(kibibytes, nullptr, 10)) << 10);
    }
    std::fclose(file);
  }
  return largest;
}

#endif

}  // namespace

size_t llcBytes() {
  static const size_t reported = reportedLlcBytes();
  return reported != 0 ? reported : kAssumedLlcBytes;
}

#ifdef __x86_64__
bool hasAvx2() { return (cpuid(7).ebx & bit_AVX2) != 0 && systemSaves(0x06); }
bool hasAvx512() { return (cpuid(7).ebx & bit_AVX512F) != 0 && systemSaves(0xe6); }
#endif

}  // namespace soft_rdma
