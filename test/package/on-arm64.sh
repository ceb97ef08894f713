#!/bin/sh
# Runs a command where arm64 programs start under qemu, with their libraries from ROOT, and so do their children.
# It has a network and a table of binary formats of its own, which takes Linux 6.7.
# Usage: on-arm64.sh ROOT COMMAND [ARGUMENTS...]
set -eu
export QEMU_LD_PREFIX="$1"
shift
# qemu's default CPU has pointer authentication, which is very slow to emulate.
export QEMU_CPU=neoverse-n1
export ARM64_FORMAT=':arm64:M::\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'\
':\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'":$(command -v qemu-aarch64):"
exec unshare --map-root-user --mount --net sh -ec '
  ip link set lo up
  mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  printf %s "$ARM64_FORMAT" >/proc/sys/fs/binfmt_misc/register
  exec "$@"' sh "$@"
