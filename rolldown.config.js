// Joins the compiler's output. As one module, the library loads in well under half the time.
import { readdirSync, readFileSync } from 'node:fs';
import { defineConfig } from 'rolldown';

const COMPILED = './compiled';
const PUBLIC = ['index.js', 'sim/index.js'];
const FOR_TESTS = [
  'base/native.js',
  'links/channel.js',
  'links/channel-server.js',
  'links/shm/announcer.js',
  'links/shm/layout.js',
  'engines/loopback/neighbours.js',
  'links/format/headers.js',
  'uverbs/server.js',
  'uverbs/abi/verbs.js',
  'uverbs/abi/cm.js',
];
const commands = readdirSync('lib/cli', { recursive: true })
  .filter((file) => file.endsWith('.ts'))
  .map((file) => `cli/${file.replace(/ts$/, 'js')}`);

/** What only `soft-rdma build` and the benchmark use. It is copied in, so that no install has to fetch it. */
const THIRD_PARTY = {
  'node-addon-api': ['napi.h', 'napi-inl.h', 'LICENSE.md'],
  'node-api-headers': [
    ...readdirSync('node_modules/node-api-headers/include').map((name) => `include/${name}`),
    'LICENSE',
  ],
  'markdown-table': ['index.js', 'license'],
};

const copyThirdParty = {
  name: 'third-party',
  generateBundle() {
    for (const [name, files] of Object.entries(THIRD_PARTY)) {
      for (const file of files) {
        const source = readFileSync(`node_modules/${name}/${file}`);
        this.emitFile({ type: 'asset', fileName: `third-party/${name}/${file}`, source });
      }
    }
  },
};

const { version } = JSON.parse(readFileSync('package.json', 'utf8'));

export default defineConfig({
  input: Object.fromEntries(
    [...PUBLIC, ...FOR_TESTS, ...commands].map((file) => [file, `${COMPILED}/${file}`]),
  ),
  platform: 'node',
  plugins: [copyThirdParty],
  transform: { define: { PACKAGE_VERSION: JSON.stringify(version) } },
  // A test changes the layout version as the module loads.
  optimization: { inlineConst: false },
  external: /^[^./]/,
  preserveEntrySignatures: 'allow-extension',
  output: {
    dir: 'dist',
    entryFileNames: '[name]',
    chunkFileNames: 'core/[name].js',
    minifyInternalExports: false,
    codeSplitting: {
      groups: [
        // `soft-rdma build` needs these when there is no addon to load.
        { name: 'basics', test: /base\/(collector|package-root|sizes)/, priority: 1 },
        { name: 'library', test: /compiled\/(?!cli\/|uverbs\/|index|sim\/index)/ },
      ],
    },
  },
});
