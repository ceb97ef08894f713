#include "binding/areas.h"
#include "binding/arguments.h"
#include "binding/instance.h"

namespace soft_rdma {

void exportMemory(Napi::Env /*env*/, Napi::Object exports) {
  exportFunction(exports, "pageOffset", [](const Napi::CallbackInfo& info) {
    return Napi::Value::From(info.Env(), reinterpret_cast<uintptr_t>(bytesArgument(info, 0).data()) % 4096);
  });
}

}  // namespace soft_rdma
