#!/bin/sh
# prebuildify can only call node-gyp. This stands in for it, and ignores node-gyp's arguments.
set -e
cmake-js build --parallel "$(nproc)"
# prebuildify then moves the addon to the same folder. install makes a new file, which harms no running program.
preload=build/Release/soft-rdma-preload.so
if [ -e $preload ]; then install -D -s -t "prebuilds/linux-$(node -p process.arch)" $preload; fi
