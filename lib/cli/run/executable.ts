import { accessSync, closeSync, constants, openSync, readSync, statSync } from 'node:fs';
import { delimiter, join } from 'node:path';

const SET_USER_ID = 0o4000;
const SET_GROUP_ID = 0o2000;
const ELF_64_BIT = Buffer.from('\x7fELF\x02');
const INTERPRETER = 3;

function isRunnable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

/** Whether it is a 64-bit ELF file that names no dynamic loader. */
function isStatic(file: string): boolean {
  const start = Buffer.alloc(4096);
  try {
    const fd = openSync(file, 'r');
    readSync(fd, start);
    closeSync(fd);
    const [first, size, count] = [
      Number(start.readBigUInt64LE(32)),
      start.readUInt16LE(54),
      start.readUInt16LE(56),
    ];
    if (!ELF_64_BIT.equals(start.subarray(0, ELF_64_BIT.length))) return false;
    return !Array.from({ length: count }, (_, index) => start.readUInt32LE(first + index * size)).includes(
      INTERPRETER,
    );
  } catch {
    return false;
  }
}

/** Why a command will not load the preloaded library, if that can be told beforehand. */
export function whyNotPreloaded(command: string): string | undefined {
  const folders = command.includes('/') ? [''] : (process.env.PATH ?? '').split(delimiter);
  const file = folders.map((folder) => join(folder, command)).find(isRunnable);
  if (file === undefined) return undefined;
  const { mode, uid, gid } = statSync(file);
  if (
    (mode & SET_USER_ID && uid !== process.getuid?.()) ||
    (mode & SET_GROUP_ID && gid !== process.getgid?.())
  ) {
    return (
      `${file} is setuid or setgid, so it will not see the device. ` +
      'Run a copy without that bit, or put it first, as in `sudo soft-rdma run -- COMMAND`'
    );
  }
  if (!isStatic(file)) return undefined;
  return `${file} is linked statically, so it will not see the device, though programs that it starts may. Link it with libc dynamically`;
}
