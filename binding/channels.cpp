#include <napi.h>

#include <array>

#include "binding/areas.h"
#include "binding/descriptors.h"
#include "native/shm/channel.h"
#include "native/shm/peer_user.h"

namespace soft_rdma {
namespace {

Napi::Value adopted(Napi::Env env, int fd) {
  return Napi::Number::New(env, Instance::of(env).descriptors.adopt(fd));
}

Napi::Value pair(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  std::array<int, 2> ends{};
  if (const int error = channel::pair(ends); error < 0) return Napi::Number::New(env, error);
  // Both are owned before any step that can fail in a Worker that is being terminated.
  for (const int fd : ends) Instance::of(env).descriptors.adopt(fd);
  auto result = Napi::Array::New(env, ends.size());
  for (uint32_t i = 0; i < ends.size(); i++) result.Set(i, ends[i]);
  return result;
}

Napi::Value send(const Napi::CallbackInfo& info) {
  const int fd = descriptorArgument(info, 0);
  const int attachedFd = int32Argument(info, 2) == -1 ? -1 : descriptorArgument(info, 2);
  return Napi::Number::New(info.Env(), channel::send(fd, bytesArgument(info, 1), attachedFd));
}

Napi::Value receive(const Napi::CallbackInfo& info) {
  const int fd = descriptorArgument(info, 0);
  const auto attached = descriptorsArgument(info, 2);
  if (attached.empty()) throw Napi::RangeError::New(info.Env(), "argument 2 must have room for a descriptor");
  int attachedFd = -1;
  const int length = channel::receive(fd, bytesArgument(info, 1), attachedFd);
  attached[0] = Instance::of(info.Env()).descriptors.adopt(attachedFd);
  return Napi::Number::New(info.Env(), length);
}

}  // namespace

void exportChannels(Napi::Object exports) {
  exportFunction(exports, "channelListen", [](const Napi::CallbackInfo& info) {
    return adopted(info.Env(), channel::listen(stringArgument(info, 0)));
  });
  exportFunction(exports, "channelAccept", [](const Napi::CallbackInfo& info) {
    return adopted(info.Env(), channel::accept(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "channelConnect", [](const Napi::CallbackInfo& info) {
    return adopted(info.Env(), channel::connect(stringArgument(info, 0)));
  });
  exportFunction(exports, "channelPeerIsUs", [user = PeerUser()](const Napi::CallbackInfo& info) {
    return Napi::Boolean::New(info.Env(), user.isUs(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "channelHasUnread", [](const Napi::CallbackInfo& info) {
    return Napi::Boolean::New(info.Env(), channel::hasUnread(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "channelShutDown",
                 [](const Napi::CallbackInfo& info) { channel::shutDown(descriptorArgument(info, 0)); });
  exportFunction(exports, "descriptorLimit", [](const Napi::CallbackInfo& info) {
    return Napi::Value::From(info.Env(), channel::descriptorLimit());
  });
  exportFunction(exports, "channelHungUp", [](const Napi::CallbackInfo& info) {
    return Napi::Boolean::New(info.Env(), channel::hungUp(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "channelPair", pair);
  exportFunction(exports, "channelSend", send);
  exportFunction(exports, "channelReceive", receive);
}

}  // namespace soft_rdma
