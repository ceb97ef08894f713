// What a scripted peer plays over. Each medium gives a device, raw sockets, and a way to wait until all that was sent
// in either direction has arrived, so that a test can assert silence without sleeping.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { open_device } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { expect, onTestFinished } from 'vitest';
import { expectedIcrc } from '../native/net-support.js';

/** One GSO call numbers its packets from 0, and has at most this many. */
const GSO_IDS = Array.from({ length: 128 }, (_, id) => id);

function simulator() {
  const net = new Network({ seed: 1, delayUs: 1 });
  const device = net.open_device();
  onTestFinished(() => net.close());
  return {
    net,
    device,
    nowUs: () => net.nowUs,
    tick: async () => net.advance(20),
    async settle() {
      net.advance(8);
      await nextTurn();
    },
    async socket() {
      const raw = net.open_socket();
      return {
        ah_attr: { dgid: raw.gid },
        received: raw.received,
        send(packets, { damaged = false } = {}) {
          net.configure({ corrupt: Number(damaged) });
          for (const packet of packets) raw.send(device.query_gid(1), packet);
          net.configure({ corrupt: 0 });
        },
      };
    },
  };
}

function udp(address, offload) {
  const device = open_device({ address, offload, udp_port: 0 });
  onTestFinished(() => device.close());
  const { udp_port } = device.query_port();
  const to = { address, port: udp_port };
  const tally = { sent: 0, received: 0, badIcrcs: 0 };

  function isQuiet() {
    const { port_rcv_packets, drop_bad_icrc } = device.counters();
    // The second look sends the ACKs that were waiting for a reply to travel with.
    const { port_xmit_packets } = device.counters();
    return port_rcv_packets + drop_bad_icrc >= tally.sent && tally.received === port_xmit_packets;
  }

  return {
    device,
    nowUs: () => performance.now() * 1000,
    tick: nextTurn,
    async settle() {
      do await nextTurn();
      while (!isQuiet());
      await nextTurn();
      expect(tally.badIcrcs).toBe(0);
    },
    async socket(local = { address, port: 0 }) {
      const socket = createSocket({ type: address.includes(':') ? 'udp6' : 'udp4', recvBufferSize: 1 << 22 });
      await once(socket.bind(local), 'listening');
      onTestFinished(() => void socket.close());
      const here = socket.address();
      const received = [];
      socket.on('message', (payload, from) => {
        const icrc = payload.readUInt32LE(payload.length - 4);
        if (!GSO_IDS.some((id) => expectedIcrc(from, here, payload, id) === icrc)) tally.badIcrcs++;
        tally.received++;
        received.push(payload.subarray(0, -4));
      });
      return {
        ah_attr: { dgid: here.address, udp_port: here.port },
        received,
        /** The device cannot see the IPv4 id, so it has to accept an ICRC made for any. */
        send(packets, { damaged = false } = {}) {
          for (const packet of packets) {
            const payload = Buffer.concat([packet, Buffer.alloc(4)]);
            if (packet.length >= 12) {
              const id = (0x9087 + ++tally.sent) & 0xffff;
              payload.writeUInt32LE(expectedIcrc(here, to, payload, id), packet.length);
            }
            if (damaged) payload[packet.length - 1] ^= 1;
            socket.send(payload, to.port, to.address);
          }
        },
      };
    },
  };
}

export const SIMULATOR = { name: 'the simulator', open: simulator };
export const UDP_IPV4 = { name: 'UDP on IPv4', open: () => udp('127.0.0.1', true) };

export const MEDIA = [
  SIMULATOR,
  UDP_IPV4,
  { name: 'UDP on IPv6', open: () => udp('::1', true) },
  { name: 'UDP without offload', open: () => udp('127.0.0.1', false) },
];
