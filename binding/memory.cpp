#include <algorithm>
#include <cerrno>
#include <memory>
#include <vector>

#include "binding/areas.h"
#include "binding/arguments.h"
#include "binding/external_buffer.h"
#include "binding/freed_segments.h"
#include "binding/fresh_buffers.h"
#include "binding/instance.h"
#include "native/copy/slots.h"
#include "native/shm/barrier.h"
#include "native/shm/segments.h"

namespace soft_rdma {
namespace {

// A descriptor is scarcer than its bytes suggest. This many bytes makes V8 collect after about a hundred.
constexpr int64_t kDescriptorWeight = int64_t{512} << 10;

// A Uint8Array whose buffer JavaScript can detach or resize.
class ReferencedArray final : public MovableMemory {
 public:
  ReferencedArray(Napi::Value array, size_t bytes) : array_(Napi::Persistent(array)), bytes_(bytes) {}

  [[nodiscard]] std::span<uint8_t> locate() const override {
    napi_value array = nullptr;
    size_t bytes = 0;
    void* data = nullptr;
    if (napi_get_reference_value(array_.Env(), array_, &array) != napi_ok ||
        napi_get_typedarray_info(array_.Env(), array, nullptr, &bytes, &data, nullptr, nullptr) != napi_ok) {
      return {};
    }
    return {static_cast<uint8_t*>(data), std::min(bytes, bytes_)};
  }

 private:
  Napi::Reference<Napi::Value> array_;
  size_t bytes_;
};

size_t pageOffsetOf(std::span<uint8_t> bytes) { return reinterpret_cast<uintptr_t>(bytes.data()) % 4096; }

uint32_t slotArgument(const Napi::CallbackInfo& info, size_t index, const Slots& slots) {
  const auto id = static_cast<uint32_t>(int32Argument(info, index));
  if (slots.find(id) == nullptr) throw Napi::RangeError::New(info.Env(), "no such slot");
  return id;
}

Napi::Value alloc(const Napi::CallbackInfo& info) {
  const size_t bytes = sizeArgument(info, 0);
  const bool alone = booleanArgument(info, 1);
  const auto allocation = Allocation::make(bytes, alone ? Placement::kAlone : Placement::kOnce);
  if (!allocation) return Napi::Number::New(info.Env(), -errno);
  return externalBuffer(info.Env(), allocation, allocation->base(), bytes, alone ? kDescriptorWeight : 0);
}

Napi::Value allocFresh(const Napi::CallbackInfo& info, FreshBuffers& fresh) {
  const size_t bytes = sizeArgument(info, 0);
  const size_t weight = sizeArgument(info, 1);
  const auto allocation = Allocation::make(bytes, Placement::kReusable);
  if (!allocation) return Napi::Number::New(info.Env(), -errno);
  const auto made = ticketedBuffer(info.Env(), allocation, allocation->base(), bytes);
  fresh.hold(made, weight);
  return made.buffer;
}

Napi::Value takeFreedSegments(Napi::Env env, FreedSegments& freed) {
  auto ids = Napi::Array::New(env);
  for (const uint64_t id : freed.take()) ids.Set(ids.Length(), id);
  return ids;
}

void discard(const Napi::CallbackInfo& info) {
  const auto* data = static_cast<uint8_t*>(info[0].As<Napi::ArrayBuffer>().Data());
  // An empty or detached buffer may have no address. Its memory goes when it is collected.
  if (data == nullptr) return;
  const auto allocation = Allocation::containing(data);
  if (!allocation) throw Napi::TypeError::New(info.Env(), "the buffer did not come from alloc");
  allocation->discard();
}

// The tickets of loans that have ended. Finalizers run on the lender's thread, perhaps after its Instance.
using Returns = std::shared_ptr<std::vector<int32_t>>;

Napi::Value lend(const Napi::CallbackInfo& info, const Returns& returns) {
  const auto bytes = bytesArgument(info, 0);
  const int32_t ticket = int32Argument(info, 1);
  const auto allocation = Allocation::containing(bytes.data());
  if (!allocation) throw Napi::TypeError::New(info.Env(), "the bytes did not come from alloc");
  std::shared_ptr<void> loan(bytes.data(),
                             [allocation, returns, ticket](void*) { returns->push_back(ticket); });
  return externalBuffer(info.Env(), std::move(loan), bytes.data(), bytes.size());
}

Napi::Value takeReturned(Napi::Env env, const Returns& returns) {
  if (returns->empty()) return env.Undefined();
  const int32_t ticket = returns->back();
  returns->pop_back();
  return Napi::Number::New(env, ticket);
}

Napi::Value pin(const Napi::CallbackInfo& info, Slots& slots) {
  const auto bytes = bytesArgument(info, 0);
  const bool stable = booleanArgument(info, 1);
  const auto place = arrayArgument<double>(info, 2, napi_float64_array);
  if (place.size() != 3) throw Napi::RangeError::New(info.Env(), "a place is three numbers");
  const auto allocation = Allocation::containing(bytes.data());
  const uint64_t segment = allocation ? allocation->segmentId() : 0;

  Slot slot;
  slot.mapping = Mapping::containing(bytes.data());
  if (allocation || stable) {
    slot.bytes = bytes;
    slot.owner = allocation;
    slot.allocation = allocation.get();
    if (!allocation) slot.owner = std::make_shared<ReferencedArray>(info[0], bytes.size());
  } else {
    slot.movable = std::make_shared<ReferencedArray>(info[0], bytes.size());
  }

  place[0] = static_cast<double>(segment);
  place[1] =
      static_cast<double>(segment != 0 ? allocation->offset() + (bytes.data() - allocation->base()) : 0);
  place[2] = static_cast<double>(pageOffsetOf(bytes));
  return Napi::Value::From(info.Env(), slots.add(std::move(slot)));
}

Napi::Value importSlot(const Napi::CallbackInfo& info, Slots& slots) {
  const int fd = int32Argument(info, 0);
  DescriptorSet& descriptors = Instance::of(info.Env()).descriptors;
  if (!descriptors.contains(fd)) return Napi::Number::New(info.Env(), -EBADF);
  const auto mapping = importSegment(fd);
  const int error = errno;
  descriptors.close(fd);
  if (!mapping) return Napi::Number::New(info.Env(), -error);

  Slot slot;
  slot.bytes = {mapping->base(), mapping->bytes()};
  slot.mapping = mapping;
  slot.owner = leaseOf(mapping);
  slot.imported = true;
  auto imported = Napi::Object::New(info.Env());
  imported.Set("slot", slots.add(std::move(slot)));
  imported.Set("bytes", mapping->bytes());
  return imported;
}

Napi::Value viewSegment(const Napi::CallbackInfo& info, const Slots& slots) {
  const Slot& slot = *slots.find(slotArgument(info, 0, slots));
  const size_t offset = sizeArgument(info, 1);
  const size_t bytes = sizeArgument(info, 2);
  const bool lasting = booleanArgument(info, 3);
  if (!slot.imported || offset + bytes > slot.mapping->bytes()) {
    throw Napi::RangeError::New(info.Env(), "the range is not inside an imported segment");
  }
  if (bytes == 0) return Napi::ArrayBuffer::New(info.Env(), 0);
  if (lasting) slot.mapping->noteLastingView();
  return externalBuffer(info.Env(), lasting ? slot.owner : slot.mapping, slot.bytes.data() + offset, bytes);
}

}  // namespace

void exportMemory(Napi::Object exports, Slots& slots) {
  using Info = const Napi::CallbackInfo&;
  exportFunction(exports, "alloc", [](Info info) { return alloc(info); });
  auto& fresh = Instance::of(exports.Env()).make<FreshBuffers>();
  exportFunction(exports, "allocFresh", [&fresh](Info info) { return allocFresh(info, fresh); });
  exportFunction(exports, "releaseFresh", [&fresh](Info /*info*/) { fresh.release(); });
  exportFunction(exports, "collectFresh", [&fresh](Info info) {
    return Napi::Value::From(info.Env(),
                             fresh.collect(info.Env(), static_cast<int64_t>(sizeArgument(info, 0))));
  });
  const auto freed = std::make_shared<FreedSegments>();
  exportFunction(exports, "onSegmentsFreed", [freed](Info info) {
    if (!info[0].IsFunction()) throw Napi::TypeError::New(info.Env(), "argument 0 must be a function");
    freed->listen(info[0].As<Napi::Function>());
  });
  exportFunction(exports, "takeFreedSegments",
                 [freed](Info info) { return takeFreedSegments(info.Env(), *freed); });
  exportFunction(exports, "discard", [](Info info) { discard(info); });
  exportFunction(exports, "detach", [](Info info) { info[0].As<Napi::ArrayBuffer>().Detach(); });
  const auto returns = std::make_shared<Returns::element_type>();
  exportFunction(exports, "lend", [returns](Info info) { return lend(info, returns); });
  exportFunction(exports, "takeReturned", [returns](Info info) { return takeReturned(info.Env(), returns); });
  exportFunction(exports, "pin", [&slots](Info info) { return pin(info, slots); });
  exportFunction(exports, "unpin", [&slots](Info info) { slots.remove(slotArgument(info, 0, slots)); });
  exportFunction(exports, "openSegment", [](Info info) {
    const int fd = openSegment(sizeArgument(info, 0));
    return Napi::Value::From(info.Env(), Instance::of(info.Env()).descriptors.adopt(fd));
  });
  exportFunction(exports, "importSegment", [&slots](Info info) { return importSlot(info, slots); });
  exportFunction(exports, "viewSegment", [&slots](Info info) { return viewSegment(info, slots); });
  exportFunction(exports, "enableBarrier",
                 [](Info info) { return Napi::Value::From(info.Env(), enableBarrier()); });
  exportFunction(exports, "barrier", [](Info /*info*/) { barrier(); });
}

}  // namespace soft_rdma
