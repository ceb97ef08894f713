#include <napi.h>

#include "binding/areas.h"
#include "binding/instance.h"

namespace {

Napi::Object initialize(Napi::Env env, Napi::Object exports) {
  using namespace soft_rdma;
  env.SetInstanceData(new Instance());
  exportMemory(env, exports);

  exportEvents(exports);
  exportChannels(exports);
  exportUdp(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(soft_rdma, initialize)
