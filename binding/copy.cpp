#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>

#include "binding/areas.h"
#include "binding/arguments.h"
#include "binding/external_buffer.h"
#include "binding/instance.h"
#include "native/copy/copy_queue.h"

namespace soft_rdma {
namespace {

// Far beyond any cache, and small enough that nothing derived from it overflows.
constexpr double kLargestThresholdBytes = 0x1p44;

CopyMode modeArgument(const Napi::CallbackInfo& info, size_t index) {
  const std::string name = stringArgument(info, index);
  if (name == "adaptive") return CopyMode::kAdaptive;
  if (name == "cacheless") return CopyMode::kCacheless;
  if (name == "memcpy") return CopyMode::kMemcpy;
  throw Napi::RangeError::New(info.Env(), "no such copy mode: " + name);
}

const CachelessKernel& kernelArgument(const Napi::CallbackInfo& info, size_t index) {
  const std::string name = stringArgument(info, index);
  for (const CachelessKernel& kernel : cachelessKernels()) {
    if (kernel.name == name) return kernel;
  }
  throw Napi::RangeError::New(info.Env(), "this CPU has no such copy kernel: " + name);
}

uint32_t policyArgument(const Napi::CallbackInfo& info, size_t index, const CopyQueue& queue) {
  const auto id = static_cast<uint32_t>(int32Argument(info, index));
  if (queue.policy(id) == nullptr) throw Napi::RangeError::New(info.Env(), "no such policy");
  return id;
}

Napi::Value cpuInfo(const Napi::CallbackInfo& info) {
  auto kernels = Napi::Array::New(info.Env());
  for (const CachelessKernel& kernel : cachelessKernels())
    kernels.Set(kernels.Length(), std::string(kernel.name));
  auto cpu = Napi::Object::New(info.Env());
  cpu.Set("llcBytes", llcBytes());
  cpu.Set("kernels", kernels);
  return cpu;
}

Napi::Value createPolicy(const Napi::CallbackInfo& info, CopyQueue& queue) {
  const CopyMode mode = modeArgument(info, 0);
  const double percent = info[1].As<Napi::Number>().DoubleValue();
  if (!(percent >= 0) || std::isinf(percent)) {
    throw Napi::RangeError::New(info.Env(), "the threshold must be a percentage");
  }
  const auto period = static_cast<uint32_t>(integerArgument(info, 2, 0, UINT32_MAX));
  const CachelessKernel& kernel = kernelArgument(info, 3);
  const size_t llc = sizeArgument(info, 4);
  const double threshold = static_cast<double>(llc != 0 ? llc : kAssumedLlcBytes) * percent / 100;
  const auto thresholdBytes = static_cast<size_t>(std::min(threshold, kLargestThresholdBytes));
  return Napi::Value::From(
      info.Env(), queue.addPolicy(std::make_unique<CopyPolicy>(mode, kernel, thresholdBytes, period)));
}

Napi::Value policyStatistics(const Napi::CallbackInfo& info, const CopyQueue& queue) {
  const CopyStatistics counted = queue.policy(policyArgument(info, 0, queue))->statistics();
  auto statistics = Napi::Object::New(info.Env());
  statistics.Set("cachedBytes", counted.cachedBytes);
  statistics.Set("cachelessBytes", counted.cachelessBytes);
  statistics.Set("workingSetBytes", counted.workingSetBytes);
  return statistics;
}

// The hot path: no arguments, no result and no wrappers.
napi_value doorbell(napi_env env, napi_callback_info info) noexcept {
  void* queue = nullptr;
  napi_get_cb_info(env, info, nullptr, nullptr, nullptr, &queue);
  static_cast<CopyQueue*>(queue)->run();
  return nullptr;
}

}  // namespace

void exportCopy(Napi::Env env, Napi::Object exports, Slots& slots) {
  // From calloc, so that the pages of a queue that never fills are never touched.
  const std::shared_ptr<CopyQueue::Cell> cells(
      static_cast<CopyQueue::Cell*>(std::calloc(CopyQueue::kCells, sizeof(CopyQueue::Cell))), std::free);
  if (!cells) throw std::bad_alloc();
  auto& queue = Instance::of(env).make<CopyQueue>(slots, cells);
  exports.Set("copyQueue",
              externalBuffer(env, cells, cells.get(), CopyQueue::kCells * sizeof(CopyQueue::Cell)));

  napi_value function = nullptr;
  NAPI_THROW_IF_FAILED_VOID(
      env, napi_create_function(env, "doorbell", NAPI_AUTO_LENGTH, doorbell, &queue, &function));
  exports.Set("doorbell", function);

  using Info = const Napi::CallbackInfo&;
  exportFunction(exports, "cpuInfo", [](Info info) { return cpuInfo(info); });
  exportFunction(exports, "createPolicy", [&queue](Info info) { return createPolicy(info, queue); });
  exportFunction(exports, "destroyPolicy",
                 [&queue](Info info) { queue.removePolicy(policyArgument(info, 0, queue)); });
  exportFunction(exports, "policyStatistics", [&queue](Info info) { return policyStatistics(info, queue); });
}

}  // namespace soft_rdma
