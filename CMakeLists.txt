cmake_minimum_required(VERSION 3.15)
project(soft-rdma LANGUAGES CXX)

set(SOFT_RDMA_SANITIZE "$ENV{SOFT_RDMA_SANITIZE}" CACHE STRING "Sanitizers, such as address,undefined or thread")

file(GLOB sources CONFIGURE_DEPENDS native/copy/*.cpp native/shm/*.cpp native/net/*.cpp binding/*.cpp)
add_library(soft-rdma MODULE ${sources})
set_target_properties(soft-rdma PROPERTIES
  PREFIX ""
  SUFFIX ".node"
  CXX_STANDARD 20
  CXX_STANDARD_REQUIRED ON
  CXX_EXTENSIONS OFF
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  EXPORT_COMPILE_COMMANDS ON)

target_include_directories(soft-rdma PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(soft-rdma SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(soft-rdma PRIVATE
  NAPI_VERSION=8
  NODE_ADDON_API_CPP_EXCEPTIONS_ALL
  NODE_ADDON_API_DISABLE_DEPRECATED
  # A Worker that is being terminated cannot take an exception; without this, that aborts the process.
  NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
target_compile_options(soft-rdma PRIVATE -Wall -Wextra -fno-plt -ffunction-sections -fdata-sections)

find_package(Threads REQUIRED)
target_link_libraries(soft-rdma PRIVATE Threads::Threads)
# nodelete: Node unloads an addon with the last Worker that used it, while process-wide state is still in use.
target_link_options(soft-rdma PRIVATE LINKER:-z,nodelete LINKER:--gc-sections
  LINKER:--version-script,${PROJECT_SOURCE_DIR}/binding/exports.map)

# What `soft-rdma run` preloads. It enters other people's programs, so it needs only libc and is never sanitized.
# It relies on glibc's symbol versions.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ features.h SOFT_RDMA_GLIBC)
if(SOFT_RDMA_GLIBC)
  file(GLOB preload_sources CONFIGURE_DEPENDS native/preload/*.cpp)
  add_library(soft-rdma-preload MODULE ${preload_sources})
  set_target_properties(soft-rdma-preload PROPERTIES
    PREFIX ""
    CXX_STANDARD 20
    CXX_STANDARD_REQUIRED ON
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    EXPORT_COMPILE_COMMANDS ON)
  target_include_directories(soft-rdma-preload PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(soft-rdma-preload PRIVATE -Wall -Wextra -fno-exceptions -fno-rtti -fno-threadsafe-statics)
  target_link_libraries(soft-rdma-preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(soft-rdma-preload PRIVATE LINKER:--as-needed LINKER:-z,now LINKER:-z,defs)
endif()

if(SOFT_RDMA_SANITIZE)
  # The vptr check opens a pipe, and so reports false errors in the tests that run out of descriptors.
  target_compile_options(soft-rdma PRIVATE
    -fsanitize=${SOFT_RDMA_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O1)
  target_link_options(soft-rdma PRIVATE -fsanitize=${SOFT_RDMA_SANITIZE})
endif()
