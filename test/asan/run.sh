#!/bin/sh
# Runs the suites against an addon built with AddressSanitizer and UBSan. Needs clang++.
# Usage: npm run test:asan -- [vitest arguments]
set -eu
cd "$(dirname "$0")/../.."
out=$PWD/build/asan
CXX=clang++ SOFT_RDMA_SANITIZE=address,undefined npx cmake-js build --out "$out/build" --parallel "$(nproc)" --log-level warn
rm -f "$out"/report.*

# Reports go to files, so that one from a child process whose end nobody checks is seen too.
# Node itself does not free everything at exit, so leaks are not looked for.
# The tests in test/limits cap memory, and the sanitizer's shadow memory fits under no cap.
status=0
SOFT_RDMA_PREBUILD=$out \
  LD_PRELOAD=$(clang++ -print-file-name="libclang_rt.asan-$(uname -m).so") \
  ASAN_OPTIONS=log_path=$out/report:detect_leaks=0:allocator_may_return_null=1 \
  UBSAN_OPTIONS=log_path=$out/report:print_stacktrace=1 \
  node_modules/.bin/vitest run --exclude 'test/limits/**' --testTimeout 300000 "$@" || status=$?
! cat "$out"/report.* 2>/dev/null || status=1
exit "$status"
