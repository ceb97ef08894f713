import { open_device } from '../../index.js';
import { UsageError } from '../errors.js';
import { connectToPeer } from '../hosts.js';
import { checkDatagramFits } from '../side.js';
import { withLocalServer } from './local.js';
import { type Options, readOptions } from './options.js';
import { Output } from './output.js';
import { Session } from './session.js';
import * as itself from './with-itself.js';
import * as perftest from './with-perftest.js';

/** On UD the default sizes stop at the MTU, and a size that the user gave must fit it. */
function fittingSizes({ test, mtu, maxSize }: Session, { sizes, values }: Options): number[] {
  if (test.qpType === 'UD' && values.size !== undefined) checkDatagramFits(test.maxSize, mtu);
  return test.qpType === 'UD' ? [...new Set(sizes.map((size) => Math.min(size, maxSize)))] : sizes;
}

async function measureSizes(client: itself.Client, options: Options): Promise<void> {
  const sizes = fittingSizes(client.session, options);
  const output = new Output(client.session, options.over, options.values.json);
  for (const size of sizes) output.add(await client.measure(size, options.length));
  output.end();
}

async function betweenHosts(options: Options): Promise<void> {
  const { host, values, test, length, copy } = options;
  const peer = await connectToPeer(host, values);
  using exchange = peer.exchange;
  using device = open_device({ ...peer.device, copy });
  const session = await Session.open(device, exchange, test);
  if (session.peerIsSoftRdma && exchange.isClient) {
    const client = new itself.Client(session);
    await measureSizes(client, options);
    await client.finish();
    return;
  }
  const output = new Output(session, 'udp', values.json);
  if (session.peerIsSoftRdma) {
    await itself.serve(session, output.add);
  } else {
    if (values.size?.includes(',')) throw new UsageError('perftest runs one --size or --all');
    const play = exchange.isClient ? perftest.measure : perftest.serve;
    await play(session, fittingSizes(session, options), length, output.add);
  }
  output.end();
}

export async function perf(args: string[]): Promise<void> {
  const options = readOptions(args);
  return options.isLocal ? onThisHost(options) : betweenHosts(options);
}

async function onThisHost(options: Options): Promise<void> {
  const { over, test, copy, values } = options;
  await withLocalServer(over, test, (client) => measureSizes(client, options), {
    copy,
    capture: values.capture,
  });
}
