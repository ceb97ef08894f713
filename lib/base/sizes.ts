import bytes from 'bytes';

/** `4096`, `64k`, `64KB` and `64KiB` alike, in powers of 1024. */
export function parseSize(text: string): number | undefined {
  const [, count, unit] = /^(\d+(?:\.\d+(?= ?[kmg]))?) ?(?:([kmg])i?)?b?$/i.exec(text) ?? [];
  return count ? (bytes.parse(unit ? `${count}${unit}b` : count) ?? undefined) : undefined;
}
