// Any bytes as an IP packet: every CRC kernel gives the same answer.

#include "test/fuzz/native/support.h"

using namespace soft_rdma;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto expected = icrcOfIpPacket({data, size}, crc32::kernels().back().run);
  for (const crc32::Kernel& kernel : crc32::kernels())
    assert(icrcOfIpPacket({data, size}, kernel.run) == expected);
  return 0;
}
