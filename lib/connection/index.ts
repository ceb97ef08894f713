export {
  type AcceptQpOptions,
  connectQp,
  type ConnectQpOptions,
  listenQp,
  type ListenQpOptions,
  type QpConnection,
  type QpRequest,
} from './setup/bare-qp.js';
export { connect } from './connect.js';
export type {
  CloseOptions,
  Connection,
  Message,
  MessagesOptions,
  OffsetOptions,
  ReadOptions,
  RecvOptions,
  SendOptions,
} from './connection.js';
export { listen } from './listen.js';
export type { Listener, ListenerAddress, NetworkAddress, PathAddress, RoceAddress } from './listener.js';
export type { ConnectionOptions, ConnectOptions, ListenOptions } from './options.js';
export type { ConnectionStream } from './stream.js';
