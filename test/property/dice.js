import { noise } from '../support/region.js';

/** Random choices that a seed decides. */
export class Dice {
  #seed;
  #blocks = 0;
  #words = [];

  constructor(seed) {
    this.#seed = seed;
  }

  /** From 0 up to 1. */
  fraction() {
    if (this.#words.length === 0) this.#words = [...new Uint32Array(this.bytes(2048).buffer)];
    return this.#words.pop() / 2 ** 32;
  }

  bytes(length) {
    return new Uint8Array(noise(length, `${this.#seed} ${this.#blocks++}`));
  }

  /** Both ends included. */
  between(min, max) {
    return min + Math.floor(this.fraction() * (max - min + 1));
  }

  chance(share) {
    return this.fraction() < share;
  }

  pick(choices) {
    return choices[this.between(0, choices.length - 1)];
  }

  /** From `min` to `max` results of `make`. */
  some(min, max, make) {
    return Array.from({ length: this.between(min, max) }, (_, index) => make(index));
  }
}
