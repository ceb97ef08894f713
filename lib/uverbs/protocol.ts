// What the preloaded library and the device say to each other. native/preload/protocol.h explains each part.

import { Layout } from './abi/layout.js';

export const enum Ask {
  HELLO = 1,
  DEVICE_PAGE,
  OPEN,
  NAME,
  COMMAND,
  WAKE,
  NO_PROVIDER,
  EXEC,
  EXEC_FAILED,
}

export const enum FileKind {
  VERBS = 1,
  CONNECTION_MANAGER,
  EVENTS,
}

export const enum Need {
  READABLE = 1,
  WRITABLE,
  BYTES,
}

export const enum Finding {
  NOT_ASKED,
  YES,
}

export const MAX_DATA_BYTES = 1024;

export const REQUEST = new Layout({ ask: 'u8', finding: 'u8', fetchedBytes: 'u16', fd: 'i32', file: 'u32' });
export const REPLY = new Layout({
  error: 'i32',
  file: 'u32',
  kind: 'u8',
  need: 'u8',
  pad: 6,
  address: 'u64',
  length: 'u64',
});

export const enum DeviceWord {
  STATE,
  CALLED,
  CROWDED = 16,
}

export const enum DeviceState {
  WORKING,
  NAPPING,
  IN_EVENT_LOOP = 3,
}

export const enum ProcessWord {
  ASLEEP,
  RUNG = 16,
  BELLS,
  HANDLES = 1024,
}

/** In the last word of a completion. */
export const WITHDRAWN = 1 << 24;

export const BELLS = 1024;
export const HANDLES = 1 << 19;

export const enum HandleState {
  UNUSED,
  QP_SENDS,
  CQ_IDLE,
  CQ_ARMED_SOLICITED,
  CQ_ARMED,
}
