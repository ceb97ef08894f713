# What the tests' scripts can call. `$RUN` is `soft-rdma run`.
set -eu
RUN="soft-rdma run"

# pair SERVER CLIENT: both have to succeed. A client that came before its server listened is started again.
pair() {
  eval "$1" &
  local server=$! tries=0
  sleep 0.2
  until (eval "$2") >client.log 2>&1; do
    if ! grep -qiE "nothing listens|refused|Couldn't connect" client.log || ((++tries > 100)); then
      cat client.log
      return 1
    fi
    sleep 0.2
  done
  cat client.log
  wait $server
}

# The process id of the device, if there is one.
device() {
  grep -ls '^soft-rdma-devic' /proc/[0-9]*/comm | cut -d/ -f3 | while read -r pid; do
    grep -qs '^State:.Z' "/proc/$pid/status" || echo "$pid"
  done
}

await() {
  until eval "$1"; do sleep 0.05; done
}

export -f pair device await
export RUN
