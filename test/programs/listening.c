// Preloaded into a server, it makes the file $LISTENING once the server listens. The connection manager's
// listeners cannot be seen from outside, and most clients do not try twice.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int announce(int result) {
  if (result == 0) close(creat(getenv("LISTENING"), 0644));
  return result;
}

int listen(int fd, int backlog) {
  int (*next)(int, int) = dlsym(RTLD_NEXT, "listen");
  int domain = 0;
  getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
  // The device's own socket is not the server's.
  return domain == AF_UNIX ? next(fd, backlog) : announce(next(fd, backlog));
}

int rdma_listen(void* id, int backlog) {
  int (*next)(void*, int) = dlsym(dlopen("librdmacm.so.1", RTLD_LAZY | RTLD_NOLOAD), "rdma_listen");
  return announce(next(id, backlog));
}
