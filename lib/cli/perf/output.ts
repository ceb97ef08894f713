import { mtuBytes } from '../../verbs/port.js';
import type { Session } from './session.js';
import type { Row, Served } from './test.js';

type Column = [title: string, cell: (row: Served & Partial<Row>) => string | number | undefined];

const COUNTS: Column[] = [
  ['bytes', (row) => row.size],
  ['iterations', (row) => row.iterations],
];

const BANDWIDTH: Column[] = [
  ['MB/s', ({ bytesPerSecond = 0 }) => (bytesPerSecond / 1e6).toFixed(2)],
  ['messages/s', (row) => row.messagesPerSecond?.toFixed()],
];

const LOST: Column = ['lost', (row) => row.lost];

const LATENCY = Object.entries({
  min: 'min',
  median: 'median',
  mean: 'mean',
  '99%': 'p99',
  '99.9%': 'p999',
  max: 'max',
} as const).map(([title, key]): Column => [`${title} µs`, (row) => row.latencyUs?.[key].toFixed(2)]);

const PEERS = {
  self: 'in this thread',
  thread: 'in a Worker',
  process: 'in another process',
  udp: 'over UDP',
};

function printCells(cells: (string | number)[]): void {
  console.log(cells.map((cell) => String(cell).padStart(11)).join(' '));
}

/** Prints a table as the sizes finish, or one JSON document at the end. */
export class Output {
  private readonly rows: Served[] = [];
  private readonly columns = [...COUNTS];
  private readonly summary;

  constructor(
    session: Session,
    over: keyof typeof PEERS,
    private readonly json = false,
  ) {
    const { operation, latency, qpType = 'RC', memory = 'alloc' } = session.test;
    const { route, peerIsSoftRdma: verified } = session;
    const measure = latency ? 'latency' : 'bandwidth';
    const mtu = mtuBytes(session.mtu);
    this.summary = { operation, measure, over, route, qpType, mtu, memory, verified };
    if (session.exchange.isClient) {
      this.columns.push(...(latency ? LATENCY : BANDWIDTH));
      if (verified && !latency && operation === 'send' && qpType !== 'RC') this.columns.push(LOST);
    }
    if (json) return;
    const peer = `${verified ? 'a peer' : 'perftest'} ${PEERS[over]}`;
    const details = `${qpType}, MTU ${mtu}, ${memory === 'alloc' ? 'alloc memory' : 'ordinary buffers'}`;
    console.log(`${operation.toUpperCase()} ${measure} with ${peer} (${details})`);
  }

  readonly add = (row: Served): void => {
    this.rows.push(row);
    if (this.json) return;
    if (this.rows.length === 1) printCells(this.columns.map(([title]) => title));
    printCells(this.columns.map(([, cell]) => cell(row) ?? '-'));
  };

  end(): void {
    if (this.json) console.log(JSON.stringify({ ...this.summary, rows: this.rows }, null, 2));
    else
      console.log(
        this.summary.verified ? 'Data verified.' : 'Done. perftest sends no data that can be verified.',
      );
  }
}
