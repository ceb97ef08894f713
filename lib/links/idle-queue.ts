import { behindPromises } from '../runtime/behind-promises.js';

export interface IdleListener {
  /** Its owner has nothing more to send for now. */
  onIdle(): void;
}

/**
 * Links that delay an acknowledgement, so that it can travel with a reply. They are called once the pending promises
 * have run, since that is where a reply is made, and before `process.exit` ends the process.
 */
export class IdleQueue {
  private readonly links = new Set<IdleListener>();
  private readonly runSoon = behindPromises(() => {
    this.isScheduled = false;
    this.run();
  });
  private isScheduled = false;
  private watchesExit = false;

  add(link: IdleListener): void {
    this.links.add(link);
    if (!this.isScheduled) this.runSoon();
    if (!this.watchesExit) process.once('exit', () => this.run());
    this.isScheduled = this.watchesExit = true;
  }

  delete(link: IdleListener): void {
    this.links.delete(link);
  }

  run(): void {
    if (this.links.size === 0) return;
    for (const link of this.links) {
      this.links.delete(link);
      link.onIdle();
    }
  }
}
