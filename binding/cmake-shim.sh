#!/bin/sh
# prebuildify can only call node-gyp. This stands in for it, and ignores node-gyp's arguments.
exec cmake-js build --parallel "$(nproc)"
