#include <napi.h>
#include <sched.h>

#include <cstddef>
#include <vector>

#include "binding/areas.h"
#include "binding/descriptors.h"
#include "binding/libuv.h"
#include "native/poller.h"

namespace soft_rdma {
namespace {

// Joins a Poller to the thread's event loop. Its cleanup hook holds the environment, and so this object,
// until libuv has let go of the handle.
class Watcher {
 public:
  explicit Watcher(napi_env env) : env_(env) {}

  void onReadable(const Napi::Function& callback) { callback_ = Napi::Persistent(callback); }

  int keepAlive(bool on) {
    if (const int error = start(); error < 0) return error;
    if (on) {
      uv_ref(handle());
    } else {
      uv_unref(handle());
    }
    return 0;
  }

  int watch(int fd) {
    const int error = start();
    return error < 0 ? error : poller.add(fd);
  }

  Poller poller;

 private:
  static Watcher& of(uv_handle_s* handle) { return *static_cast<Watcher*>(uv_handle_get_data(handle)); }

  uv_handle_s* handle() { return reinterpret_cast<uv_handle_s*>(handleMemory_.data()); }

  int start() {
    if (!handleMemory_.empty()) return 0;
    const int fd = poller.descriptor();
    if (fd < 0) return fd;
    uv_loop_s* loop = nullptr;
    if (napi_get_uv_event_loop(env_, &loop) != napi_ok) return -EINVAL;
    handleMemory_.resize(uv_handle_size(kUvPollHandle));
    if (const int error = uv_poll_init(loop, handle(), fd); error < 0) {
      handleMemory_.clear();
      return error;
    }
    uv_handle_set_data(handle(), this);
    uv_unref(handle());
    napi_add_async_cleanup_hook(env_, stop, this, &cleanup_);
    return uv_poll_start(handle(), kUvReadable, [](uv_handle_s* ready, int, int) { of(ready).notify(); });
  }

  static void stop(napi_async_cleanup_hook_handle /*hook*/, void* self) {
    auto& watcher = *static_cast<Watcher*>(self);
    watcher.callback_.Reset();
    uv_close(watcher.handle(),
             [](uv_handle_s* closed) { napi_remove_async_cleanup_hook(of(closed).cleanup_); });
  }

  // Plain Node-API, since any step fails in a Worker that is being terminated, and nothing may throw into
  // libuv.
  void notify() {
    napi_handle_scope scope = nullptr;
    if (callback_.IsEmpty() || napi_open_handle_scope(env_, &scope) != napi_ok) return;
    napi_value function = nullptr;
    napi_value result = nullptr;
    bool threw = false;
    if (napi_get_reference_value(env_, callback_, &function) == napi_ok &&
        napi_make_callback(env_, nullptr, function, function, 0, nullptr, &result) != napi_ok &&
        napi_is_exception_pending(env_, &threw) == napi_ok && threw &&
        napi_get_and_clear_last_exception(env_, &result) == napi_ok) {
      napi_fatal_exception(env_, result);
    }
    napi_close_handle_scope(env_, scope);
  }

  napi_env env_;
  Napi::FunctionReference callback_;
  std::vector<std::byte> handleMemory_;
  napi_async_cleanup_hook_handle cleanup_ = nullptr;
};

}  // namespace

void exportEvents(Napi::Object exports) {
  const Napi::Env env = exports.Env();
  auto& watcher = Instance::of(env).make<Watcher>(env);

  exportFunction(exports, "onReadable", [&watcher](const Napi::CallbackInfo& info) {
    if (!info[0].IsFunction()) throw Napi::TypeError::New(info.Env(), "argument 0 must be a function");
    watcher.onReadable(info[0].As<Napi::Function>());
  });
  exportFunction(exports, "keepAlive", [&watcher](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), watcher.keepAlive(booleanArgument(info, 0)));
  });
  exportFunction(exports, "watch", [&watcher](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), watcher.watch(descriptorArgument(info, 0)));
  });
  exportFunction(exports, "watchFor", [&watcher](const Napi::CallbackInfo& info) {
    watcher.poller.change(descriptorArgument(info, 0), booleanArgument(info, 1), booleanArgument(info, 2));
  });
  exportFunction(exports, "unwatch", [&watcher](const Napi::CallbackInfo& info) {
    watcher.poller.remove(int32Argument(info, 0));
  });
  exportFunction(exports, "readable", [&watcher](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), watcher.poller.readable(descriptorsArgument(info, 0)));
  });
  exportFunction(exports, "yieldCore", [](const Napi::CallbackInfo& /*info*/) { sched_yield(); });
  exportFunction(exports, "close", [&watcher](const Napi::CallbackInfo& info) {
    const int fd = int32Argument(info, 0);
    watcher.poller.remove(fd);
    Instance::of(info.Env()).descriptors.close(fd);
  });
}

}  // namespace soft_rdma
