#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cerrno>

namespace soft_rdma::preload {

// The definition that one of ours hides. It is looked up as the library loads, since a signal handler may
// not call dlsym, or at first use if another library's constructor comes before ours.
[[gnu::noinline]] inline void* findNext(std::atomic<void*>& cache, const char* name) {
  const int error = errno;
  void* found = dlsym(RTLD_NEXT, name);
  if (found == nullptr) dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
  cache.store(found, std::memory_order_relaxed);
  errno = error;
  return found;
}

}  // namespace soft_rdma::preload

// Begins the definition of a function that stands in for libc's `name`, and defines `next_name()`, which
// gives libc's own. The assembler name keeps it clear of what the headers declare, inline or rename.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-reserved-identifier)
#define SOFT_RDMA_HOOK(Result, name, ...)                                                                \
  extern "C" [[gnu::visibility("default")]] Result hook_##name(__VA_ARGS__) __asm__(#name);              \
  static auto next_##name() {                                                                            \
    static std::atomic<void*> cache;                                                                     \
    void* found = cache.load(std::memory_order_relaxed);                                                 \
    return reinterpret_cast<Result (*)(__VA_ARGS__)>(found != nullptr ? found : findNext(cache, #name)); \
  }                                                                                                      \
  [[gnu::constructor]] static void find_##name() { next_##name(); }                                      \
  Result hook_##name(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses,bugprone-reserved-identifier)
