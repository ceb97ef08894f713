export class Timer {
  deadlineUs = 0.5;
  /** Breaks ties, so that equal deadlines fire in the order they were set. */
  order = 0;
  position = -1;

  constructor(
    private readonly heap: TimerHeap,
    readonly callback: () => void,
  ) {}

  get running(): boolean {
    return this.position >= 0;
  }

  start(delayUs: number): void {
    this.startAt(this.heap.nowUs() + delayUs);
  }

  startAt(deadlineUs: number): void {
    this.deadlineUs = deadlineUs;
    this.heap.schedule(this);
  }

  stop(): void {
    if (this.position >= 0) this.heap.remove(this);
  }
}

function firesBefore(a: Timer, b: Timer): boolean {
  return a.deadlineUs < b.deadlineUs || (a.deadlineUs === b.deadlineUs && a.order < b.order);
}

/** Reduces any number of timers to one next deadline. */
export class TimerHeap {
  private readonly timers: Timer[] = [];
  private size = 0;
  private scheduled = 0;

  constructor(
    readonly nowUs: () => number,
    private readonly onNewFirst: () => void = () => {},
  ) {}

  get first(): Timer | undefined {
    return this.size === 0 ? undefined : this.timers[0];
  }

  schedule(timer: Timer): void {
    timer.order = this.scheduled++;
    this.place(timer, timer.position < 0 ? this.size++ : timer.position);
    if (timer.position === 0) this.onNewFirst();
  }

  remove(timer: Timer): void {
    const last = this.timers[--this.size];
    this.timers[this.size] = this.vacant;
    if (last !== timer) this.place(last, timer.position);
    timer.position = -1;
  }

  /** Fires the timers that are due, but none that they set: a zero delay cannot loop. */
  fireDue(): void {
    const now = this.nowUs();
    const newest = this.scheduled;
    for (
      let timer = this.first;
      timer && timer.deadlineUs <= now && timer.order < newest;
      timer = this.first
    ) {
      this.remove(timer);
      timer.callback();
    }
  }

  /** Fills unused places, since shrinking and regrowing the array would make garbage. */
  private readonly vacant = new Timer(this, () => {});

  private place(timer: Timer, start: number): void {
    const { timers } = this;
    let at = start;
    for (;;) {
      const parent = (at - 1) >> 1;
      let child = 2 * at + 1;
      if (child + 1 < this.size && firesBefore(timers[child + 1], timers[child])) child++;
      let next: number;
      if (at > 0 && firesBefore(timer, timers[parent])) next = parent;
      else if (child < this.size && firesBefore(timers[child], timer)) next = child;
      else break;
      timers[at] = timers[next];
      timers[at].position = at;
      at = next;
    }
    timers[at] = timer;
    timer.position = at;
  }
}
