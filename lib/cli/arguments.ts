import { parseArgs } from 'node:util';
import bytes from 'bytes';
import { parseSize } from '../base/sizes.js';
import { UsageError } from './errors.js';
import { exit } from './exit.js';

/** An option for `parseArgs`, with its line of the help. */
export interface Flag {
  type: 'string' | 'boolean';
  short?: string;
  /** The name of its value. */
  value?: string;
  help: string;
}

export type Values<Flags extends Record<string, Flag>> = {
  [Name in keyof Flags]?: Flags[Name]['type'] extends 'string' ? string : boolean;
};

interface Syntax<Flags> {
  usage: string;
  flags: Flags;
  /** How many arguments it takes besides options. Default 0. */
  positionals?: number;
}

const HELP: Flag = { type: 'boolean', short: 'h', help: 'show this help' };

/** Two columns, indented. */
export function columns(rows: (readonly [string, string | number])[]): string {
  const width = Math.max(...rows.map(([left]) => left.length));
  return rows.map(([left, right]) => `  ${left.padEnd(width)}  ${right}`).join('\n');
}

function describe([name, { short, value, help }]: [string, Flag]): [string, string] {
  return [`${short ? `-${short},` : '   '} --${name} ${value ?? ''}`.trimEnd(), help];
}

/** Parses a command's arguments, or prints its help and exits. */
export function parse<Flags extends Record<string, Flag>>(
  args: string[],
  { usage, flags, positionals: most = 0 }: Syntax<Flags>,
): { values: Values<Flags>; positionals: string[] } {
  const options: Record<string, Flag> = { ...flags, help: HELP };
  let parsed;
  try {
    parsed = parseArgs({ args, options, allowPositionals: true });
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    throw new UsageError(error.message.split(/\.\s/)[0]);
  }
  const { values, positionals } = parsed;
  if (values.help) {
    console.log(`${usage}\n\nOptions:\n${columns(Object.entries(options).map(describe))}`);
    exit();
  }
  if (positionals.length > most) throw new UsageError(`unexpected argument '${positionals[most]}'`);
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `parseArgs` gives each option its declared type
  return { values: values as Values<Flags>, positionals };
}

/** Turns an option's text into its value; an option that was left out stays `undefined`. */
type Reader<T> = <Text extends string | undefined>(name: string, text: Text) => T | Exclude<Text, string>;

function reader<T>(allowed: string, convert: (text: string) => T | undefined): Reader<T> {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- only `undefined` gives `undefined`
  return ((name: string, text: string | undefined) => {
    if (text === undefined) return undefined;
    const value = convert(text);
    if (value === undefined) throw new UsageError(`${name} is '${text}'; it must be ${allowed}`);
    return value;
  }) as Reader<T>;
}

function within(value: number | undefined, min: number, max: number): number | undefined {
  return value !== undefined && value >= min && value <= max ? value : undefined;
}

export function integer(min: number, max: number): Reader<number> {
  return reader(`a whole number from ${min} to ${max}`, (text) =>
    text.trim() && Number.isInteger(Number(text)) ? within(Number(text), min, max) : undefined,
  );
}

export const seconds = reader('a number of seconds, such as 0.5 or 10', (text) =>
  within(Number(text), 0.001, 1e6),
);

export const chance = reader('a share from 0 to 1, such as 0.05 or 5%', (text) => {
  const [, number, percent] = /^([\d.e-]+) ?(%?)$/.exec(text) ?? [];
  return within(Number(number) / (percent ? 100 : 1), 0, 1);
});

const MICROSECONDS: Record<string, number> = { us: 1, µs: 1, ms: 1e3, s: 1e6 };

/** In microseconds. */
export const duration = reader('a time of up to a minute with its unit, such as 500us, 2ms or 1s', (text) => {
  const [, number, unit] = /^([\d.]+) ?(us|µs|ms|s)$/.exec(text === '0' ? '0s' : text) ?? [];
  return within(Number(number) * MICROSECONDS[unit], 0, 60e6);
});

/** `4096`, `64k`, `64KB` and `64KiB` alike, in powers of 1024. */
export function size(min: number, max: number): Reader<number> {
  return reader(`a size from ${min} to ${formatSize(max)}, such as 512, 4k or 1MiB`, (text) =>
    within(parseSize(text), min, max),
  );
}

/** One of some words, in any case. */
export function oneOf<const Word extends string>(words: readonly Word[]): Reader<Word> {
  return reader(`one of ${words.join(', ')}`, (text) =>
    words.find((word) => word.toLowerCase() === text.toLowerCase()),
  );
}

export function formatSize(count: number): string {
  return bytes.format(count, { unitSeparator: ' ' })!.replace(/([KMGT])B/, '$1iB');
}
