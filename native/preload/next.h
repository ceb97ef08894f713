#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

namespace soft_rdma::preload {

// The definition that one of ours hides, or null. It is looked up as the library loads, since a signal
// handler may not call dlsym, or at first use if another library's constructor comes before ours.
class Next {
 public:
  void* get(const char* name) {
    if (!isKnown_.load(std::memory_order_acquire)) [[unlikely]]
      find(name);
    return found_.load(std::memory_order_relaxed);
  }

 private:
  [[gnu::noinline]] void find(const char* name) {
    const int error = errno;
    found_ = dlsym(RTLD_NEXT, name);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps it for each thread
    if (found_ == nullptr) dlerror();
    isKnown_ = true;
    errno = error;
  }

  std::atomic<void*> found_;
  std::atomic<bool> isKnown_;
};

}  // namespace soft_rdma::preload

// Begins the definition of a function that stands in for libc's `name`, and defines `next_name()`, which
// gives libc's own. The assembler name keeps it clear of what the headers declare, inline or rename.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier)
#define SOFT_RDMA_HOOK(Result, name, ...)                                                   \
  extern "C" [[gnu::visibility("default")]] Result hook_##name(__VA_ARGS__) __asm__(#name); \
  static auto next_##name() {                                                               \
    static Next next;                                                                       \
    return reinterpret_cast<Result (*)(__VA_ARGS__)>(next.get(#name));                      \
  }                                                                                         \
  [[gnu::constructor]] static void find_##name() { next_##name(); }                         \
  Result hook_##name(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
