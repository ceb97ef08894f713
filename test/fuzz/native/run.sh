#!/bin/sh
# Runs each libFuzzer target here under AddressSanitizer and UBSan. Needs clang++.
# Usage: npm run fuzz:native -- [SECONDS_EACH [libFuzzer flags, such as -seed=1]]
# The targets, their corpora and any failing input stay in build/fuzz: `build/fuzz/TARGET INPUT` replays one.
set -eu
seconds=${1:-20}
[ $# -eq 0 ] || shift
root=$(cd "$(dirname "$0")/../../.." && pwd)
mkdir -p "$root/build/fuzz"
cd "$root/build/fuzz"

compile() {
  clang++ -std=c++20 -O1 -g -I"$root" -D_GLIBCXX_ASSERTIONS \
    -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all "$@"
}

rm -f ./*.o
compile -c "$root"/native/copy/*.cpp "$root"/native/shm/*.cpp "$root"/native/net/*.cpp
for source in "$root"/test/fuzz/native/*.cpp; do
  target=$(basename "$source" .cpp)
  compile "$source" ./*.o -o "$target"
  mkdir -p "$target.corpus"
  if ! "./$target" -max_total_time="$seconds" -artifact_prefix="$target-" "$@" "$target.corpus" 2>"$target.log"; then
    tail -n 100 "$target.log"
    exit 1
  fi
  echo "$target: $(grep '^Done' "$target.log")"
done
