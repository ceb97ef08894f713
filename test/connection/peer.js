// A Worker or a child process that listens where its argument says, and prints the address.
import { listen } from 'soft-rdma';
import { serve } from './behaviours.js';

const listener = await listen(JSON.parse(process.argv[2]));
console.log(JSON.stringify(listener.address()));
await serve(listener);
