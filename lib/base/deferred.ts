/** A promise with its two ends. */
export class Deferred<T = void> {
  readonly promise: Promise<T>;
  resolve!: (value: T) => void;
  reject!: (error: unknown) => void;

  constructor() {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  /** One whose rejection nobody has to handle. */
  static optional<T = void>(): Deferred<T> {
    const deferred = new Deferred<T>();
    deferred.promise.catch(() => {});
    return deferred;
  }
}
