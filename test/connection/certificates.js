// Self-signed certificates, made by the openssl command when a test first asks.
import { execFileSync } from 'node:child_process';

const made = new Map();

/** The `tls` options that prove to be `name`. It is good for `localhost`, `127.0.0.1` and `::1`. */
export function identity(name = 'server') {
  if (!made.has(name)) {
    const key = '-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout -';
    const subject = `-subj /CN=${name} -addext subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1`;
    const pem = execFileSync('openssl', `req -x509 -days 2 ${key} ${subject}`.split(' '), { stdio: 'pipe' });
    const [keyPem, cert] = String(pem).split(/(?=-----BEGIN CERTIFICATE)/);
    made.set(name, { key: keyPem, cert });
  }
  return made.get(name);
}

/** The `tls` options that trust `identity(name)`. */
export function trust(name) {
  return { ca: identity(name).cert };
}
