# What the tests' scripts can call. `$RUN` is `soft-rdma run`.
set -eu
RUN="soft-rdma run"

await() {
  until eval "$1"; do sleep 0.02; done
}

# serve COMMAND...: starts a server as $!, and returns once it listens. It fails if the server ends first.
serve() {
  rm -f listening
  LISTENING=$PWD/listening LD_PRELOAD="${LD_PRELOAD-} $PROJECT/listening.so" "$@" &
  await 'test -e listening || ! kill -0 $!'
  test -e listening
}

# pair SERVER CLIENT: both have to succeed.
pair() {
  serve bash -c "$1" && bash -c "$2" && wait $!
}

# The process id of the device, if there is one.
device() {
  grep -ls '^soft-rdma-devic' /proc/[0-9]*/comm | cut -d/ -f3 | while read -r pid; do
    grep -qs '^State:.Z' "/proc/$pid/status" || echo "$pid"
  done
}

export -f await serve pair device
export RUN
