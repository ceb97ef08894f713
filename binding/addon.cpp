#include <napi.h>

#include "binding/areas.h"
#include "binding/instance.h"
#include "native/copy/slots.h"

namespace {

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  using namespace soft_rdma;
  env.SetInstanceData(new Instance());
  auto& slots = Instance::of(env).make<Slots>();
  exportMemory(exports, slots);
  exportCopy(env, exports, slots);

  exportEvents(exports);
  exportChannels(exports);
  exportUdp(exports);
  exportPrograms(exports, slots);
  exportTcp(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(soft_rdma, initialize)
