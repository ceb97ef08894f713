#pragma once

#include <cstddef>

// The part of libuv's stable interface that we use. Node exports it, but node-api-headers has no uv.h.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

struct uv_loop_s;
struct uv_handle_s;

inline constexpr int kUvPollHandle = 8;
inline constexpr int kUvReadable = 1;

size_t uv_handle_size(int type);
void* uv_handle_get_data(const uv_handle_s* handle);
void uv_handle_set_data(uv_handle_s* handle, void* data);
void uv_ref(uv_handle_s* handle);
void uv_unref(uv_handle_s* handle);
void uv_close(uv_handle_s* handle, void (*closed)(uv_handle_s*));
int uv_poll_init(uv_loop_s* loop, uv_handle_s* handle, int fd);
int uv_poll_start(uv_handle_s* handle, int events, void (*ready)(uv_handle_s*, int status, int events));
}
// NOLINTEND(readability-identifier-naming)
