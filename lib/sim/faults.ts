import type { Faults } from './options.js';
import { packetOf, type Frame } from './sim-link.js';
import type { Dice } from './virtual-runtime.js';

/** Byte 4 of the BTH is for switches to mark, so the ICRC does not cover it. */
const UNPROTECTED_BYTE = 4;

function corrupted(frame: Frame, dice: Dice): Frame {
  const copy = { ...frame, ip: Buffer.from(frame.ip) };
  const packet = packetOf(copy);
  const index = dice.random32() % packet.length;
  packet[index === UNPROTECTED_BYTE ? 0 : index] ^= 1 << (dice.random32() & 7);
  return copy;
}

/** Decides a packet's fate: calls `arrive` for each copy that gets through, with how long that takes. */
export function disturb(
  frame: Frame,
  faults: Required<Faults>,
  dice: Dice,
  arrive: (frame: Frame, delayUs: number) => void,
): void {
  if (dice.happens(faults.loss)) return;
  for (let copies = dice.happens(faults.duplicate) ? 2 : 1; copies > 0; copies--) {
    const arriving = dice.happens(faults.corrupt) ? corrupted(frame, dice) : frame;
    const heldUs = dice.happens(faults.reorder) ? 4 * Math.max(1, faults.delayUs) * dice.fraction() : 0;
    arrive(arriving, faults.delayUs + heldUs);
  }
}
