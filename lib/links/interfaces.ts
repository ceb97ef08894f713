import { Gid } from '../base/gid.js';
import { native } from '../base/native.js';

/** Every address of this host. Unlike `os.networkInterfaces`, it needs no netlink. */
export function localAddresses(): Gid[] {
  return native.localAddresses().map(({ gid, label }) => {
    const address = Gid.fromBytes(gid);
    if (address.isLinkLocal) address.zone = label;
    return address;
  });
}
