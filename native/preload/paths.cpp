// Leads the paths under which Linux shows RDMA devices into the run's folder.

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

#include "native/preload/files.h"
#include "native/preload/next.h"
#include "native/preload/settings.h"

namespace soft_rdma::preload {
namespace {

constexpr const char* kTrees[] = {"/sys/class/infiniband", "/sys/class/infiniband_verbs",
                                  "/sys/class/misc/rdma_cm", "/dev/infiniband"};

bool inRun() { return settings().folder[0] != 0; }

// The run's folder goes when the run ends, and libibverbs would report only ENOSYS.
void explainIfRunHasEnded() {
  static std::atomic<bool> explained;
  if (syscall(SYS_faccessat, AT_FDCWD, settings().folder, F_OK) == 0 || errno != ENOENT) return;
  if (explained.exchange(true)) return;
  constexpr char kText[] =
      "soft-rdma: there is no device, because the run that started this program has ended or its temporary "
      "folder was removed. Have the run's command wait for its background programs\n";
  syscall(SYS_write, STDERR_FILENO, kText, sizeof kText - 1);
}

bool isOurs(const char* path) {
  if (path == nullptr || path[0] != '/') return false;
  for (const char* tree : kTrees) {
    const size_t length = std::strlen(tree);
    if (std::strncmp(path, tree, length) == 0 && (path[length] == 0 || path[length] == '/')) return inRun();
  }
  return false;
}

// Lasts to the end of the call that it is an argument of.
class Redirected {
 public:
  explicit Redirected(const char* path) : path_(path) {
    if (!isOurs(path)) return;
    const size_t folder = std::strlen(settings().folder);
    const size_t length = std::strlen(path);
    if (folder + length >= sizeof buffer_) return;
    std::memcpy(buffer_, settings().folder, folder);
    std::memcpy(buffer_ + folder, path, length + 1);
    path_ = buffer_;
  }
  Redirected(const Redirected&) = delete;
  Redirected& operator=(const Redirected&) = delete;

  operator const char*() const { return path_; }

 private:
  const char* path_;
  char buffer_[Settings::kMaxFolder + 256];
};

FileKind nodeAt(const char* path) {
  if (!isOurs(path)) return FileKind::kNone;
  if (std::strcmp(path, "/dev/infiniband/uverbs0") == 0) return FileKind::kVerbs;
  return std::strcmp(path, "/dev/infiniband/rdma_cm") == 0 ? FileKind::kConnectionManager : FileKind::kNone;
}

bool takesMode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

int disguised(int result, int fd, struct stat* status) {
  if (result == 0) disguise(fd, *status);
  return result;
}

// glibc 2.33 and later hide the __xstat family from dlsym, though older programs still call it.
int statAt(int folder, const char* path, struct stat* status, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, status, flags));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
#define SOFT_RDMA_OPEN(call)                                                                           \
  if (const FileKind kind = nodeAt(path); kind != FileKind::kNone) return openDeviceFile(kind, flags); \
  return call

#define SOFT_RDMA_READ_MODE                                        \
  va_list list;                                                    \
  va_start(list, flags);                                           \
  const mode_t mode = takesMode(flags) ? va_arg(list, mode_t) : 0; \
  va_end(list)

// Each of these has a twin whose name ends in 64.
#define SOFT_RDMA_PATH_HOOKS(suffix)                                                                       \
  SOFT_RDMA_HOOK(int, open##suffix, const char* path, int flags, ...) {                                    \
    SOFT_RDMA_READ_MODE;                                                                                   \
    SOFT_RDMA_OPEN(next_open##suffix()(Redirected(path), flags, mode));                                    \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, openat##suffix, int folder, const char* path, int flags, ...) {                      \
    SOFT_RDMA_READ_MODE;                                                                                   \
    SOFT_RDMA_OPEN(next_openat##suffix()(folder, Redirected(path), flags, mode));                          \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, __open##suffix##_2, const char* path, int flags) {                                   \
    SOFT_RDMA_OPEN(next___open##suffix##_2()(Redirected(path), flags));                                    \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, __openat##suffix##_2, int folder, const char* path, int flags) {                     \
    SOFT_RDMA_OPEN(next___openat##suffix##_2()(folder, Redirected(path), flags));                          \
  }                                                                                                        \
  SOFT_RDMA_HOOK(void*, fopen##suffix, const char* path, const char* mode) {                               \
    return next_fopen##suffix()(Redirected(path), mode);                                                   \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, scandir##suffix, const char* path, void* list, void* filter, void* compare) {        \
    return next_scandir##suffix()(Redirected(path), list, filter, compare);                                \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, stat##suffix, const char* path, struct stat* status) {                               \
    const auto next = next_stat##suffix();                                                                 \
    return next ? next(Redirected(path), status) : statAt(AT_FDCWD, Redirected(path), status, 0);          \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, lstat##suffix, const char* path, struct stat* status) {                              \
    const auto next = next_lstat##suffix();                                                                \
    return next ? next(Redirected(path), status)                                                           \
                : statAt(AT_FDCWD, Redirected(path), status, AT_SYMLINK_NOFOLLOW);                         \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, fstatat##suffix, int folder, const char* path, struct stat* status, int flags) {     \
    const auto next = next_fstatat##suffix();                                                              \
    return (next ? next : statAt)(folder, Redirected(path), status, flags);                                \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, fstat##suffix, int fd, struct stat* status) {                                        \
    const auto next = next_fstat##suffix();                                                                \
    return disguised(next ? next(fd, status) : syscall(SYS_fstat, fd, status), fd, status);                \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, __xstat##suffix, int version, const char* path, struct stat* status) {               \
    const auto next = next___xstat##suffix();                                                              \
    return next ? next(version, Redirected(path), status) : statAt(AT_FDCWD, Redirected(path), status, 0); \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, __lxstat##suffix, int version, const char* path, struct stat* status) {              \
    const auto next = next___lxstat##suffix();                                                             \
    return next ? next(version, Redirected(path), status)                                                  \
                : statAt(AT_FDCWD, Redirected(path), status, AT_SYMLINK_NOFOLLOW);                         \
  }                                                                                                        \
  SOFT_RDMA_HOOK(int, __fxstat##suffix, int version, int fd, struct stat* status) {                        \
    const auto next = next___fxstat##suffix();                                                             \
    return disguised(next ? next(version, fd, status) : syscall(SYS_fstat, fd, status), fd, status);       \
  }

SOFT_RDMA_PATH_HOOKS()
SOFT_RDMA_PATH_HOOKS(64)

SOFT_RDMA_HOOK(void*, opendir, const char* path) { return next_opendir()(Redirected(path)); }

SOFT_RDMA_HOOK(int, statx, int folder, const char* path, int flags, unsigned mask, void* status) {
  return next_statx()(folder, Redirected(path), flags, mask, status);
}

SOFT_RDMA_HOOK(int, access, const char* path, int mode) { return next_access()(Redirected(path), mode); }

SOFT_RDMA_HOOK(int, faccessat, int folder, const char* path, int mode, int flags) {
  return next_faccessat()(folder, Redirected(path), mode, flags);
}

SOFT_RDMA_HOOK(ssize_t, readlink, const char* path, char* target, size_t room) {
  return next_readlink()(Redirected(path), target, room);
}

SOFT_RDMA_HOOK(char*, realpath, const char* path, char* resolved) {
  // dlsym may give the oldest realpath, which cannot allocate.
  if (resolved == nullptr) return canonicalize_file_name(Redirected(path));
  return next_realpath()(Redirected(path), resolved);
}

SOFT_RDMA_HOOK(char*, __realpath_chk, const char* path, char* resolved, size_t room) {
  return next___realpath_chk()(Redirected(path), resolved, room);
}
// NOLINTEND(bugprone-reserved-identifier)

// Without RDMA netlink, rdma-core looks for devices in /sys.
SOFT_RDMA_HOOK(int, socket, int domain, int type, int protocol) {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !inRun())
    return next_socket()(domain, type, protocol);
  explainIfRunHasEnded();
  errno = EPROTONOSUPPORT;
  return -1;
}

}  // namespace soft_rdma::preload
