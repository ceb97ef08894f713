#!/bin/sh
# Runs the native code that threads share under ThreadSanitizer. Needs clang++.
# Usage: npm run test:tsan -- [SECONDS]
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$root/build/tsan"
cd "$root/build/tsan"
clang++ -std=c++20 -O1 -g -I"$root" -fsanitize=thread "$root"/native/copy/*.cpp "$root"/native/shm/*.cpp "$root"/native/net/*.cpp "$root/test/tsan/shared_state.cpp" -o shared_state
TSAN_OPTIONS=halt_on_error=1 ./shared_state "${1:-6}"
