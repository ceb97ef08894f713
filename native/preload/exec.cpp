// The device reaches our memory by process id, and learns of an exec only once that is over. Told beforehand,
// it keeps to the descriptor of /proc/self/mem, which can never reach the next program's memory.

#include <alloca.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "native/preload/device.h"
#include "native/preload/next.h"

namespace soft_rdma::preload {
namespace {

using List = char* const*;

void announce(Ask news) {
  const int error = errno;
  if (isConnected()) Conversation().ask({.ask = news});
  errno = error;
}

// Calls `exec` with the arguments up to the null pointer. `rest` is then at what follows that.
template <typename Exec>
int withList(const char* first, va_list& rest, Exec exec) {
  size_t count = 1;
  va_list counting;
  va_copy(counting, rest);
  for (const char* word = first; word != nullptr; word = va_arg(counting, const char*)) count++;
  va_end(counting);
  auto* list = static_cast<const char**>(alloca(count * sizeof first));
  list[0] = first;
  for (size_t i = 1; i < count; i++) list[i] = va_arg(rest, const char*);
  return exec(const_cast<List>(list));
}

}  // namespace

#define SOFT_RDMA_EXEC(name, arguments, ...)    \
  SOFT_RDMA_HOOK(int, name, __VA_ARGS__) {      \
    announce(Ask::kExec);                       \
    const int result = next_##name() arguments; \
    announce(Ask::kExecFailed);                 \
    return result;                              \
  }
SOFT_RDMA_EXEC(execve, (path, list, environment), const char* path, List list, List environment)
SOFT_RDMA_EXEC(execvpe, (path, list, environment), const char* path, List list, List environment)
SOFT_RDMA_EXEC(fexecve, (fd, list, environment), int fd, List list, List environment)
SOFT_RDMA_EXEC(execv, (path, list), const char* path, List list)
SOFT_RDMA_EXEC(execvp, (path, list), const char* path, List list)

#define SOFT_RDMA_EXEC_LIST(name, call)                                                          \
  extern "C" [[gnu::visibility("default")]] int hook_##name(const char* path, const char* first, \
                                                            ...) __asm__(#name);                 \
  int hook_##name(const char* path, const char* first, ...) {                                    \
    va_list rest;                                                                                \
    va_start(rest, first);                                                                       \
    const int result = withList(first, rest, [&](List list) { return call; });                   \
    va_end(rest);                                                                                \
    return result;                                                                               \
  }
SOFT_RDMA_EXEC_LIST(execl, hook_execv(path, list))
SOFT_RDMA_EXEC_LIST(execlp, hook_execvp(path, list))
SOFT_RDMA_EXEC_LIST(execle, hook_execve(path, list, va_arg(rest, List)))

}  // namespace soft_rdma::preload
