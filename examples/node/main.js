// An ordinary operator on @kubernetes/client-node: it counts the words of each Note.
// That client has no leader election. The operator knows nothing of any mesh.
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import * as k8s from '@kubernetes/client-node';

const notes = { group: 'node.example.com', version: 'v1', plural: 'notes' };

const config = new k8s.KubeConfig();
config.loadFromCluster();
const api = config.makeApiClient(k8s.CustomObjectsApi);
const informer = k8s.makeInformer(config, `/apis/${notes.group}/${notes.version}/${notes.plural}`, () =>
  api.listClusterCustomObject(notes),
);

async function reconcile(namespace, name) {
  const note = informer.get(name, namespace);
  if (!note || note.status?.observedGeneration === note.metadata.generation) {
    return;
  }
  const status = {
    words: note.spec.text.split(/\s+/).filter(Boolean).length,
    observedGeneration: note.metadata.generation,
    reconciledBy: hostname(),
  };
  await api.patchNamespacedCustomObjectStatus({ ...notes, namespace, name, body: [{ op: 'add', path: '/status', value: status }] });
  console.log(`reconciled ${namespace}/${name}`);
}

// One Note at a time; one that fails goes to the back of the queue.
let queue = Promise.resolve();

function enqueue({ metadata }) {
  queue = queue
    .then(() => reconcile(metadata.namespace, metadata.name))
    .catch((error) => {
      console.warn(`will retry ${metadata.namespace}/${metadata.name}: ${error.code ?? error}`);
      sleep(1000 * Number(error.headers?.['retry-after'] ?? 1)).then(() => enqueue({ metadata }));
    });
}

informer.on('add', enqueue);
informer.on('update', enqueue);
// The informer stops at any error but an expired watch.
informer.on('error', async (error) => {
  console.warn(`restarting the informer: ${error}`);
  await sleep(1000);
  await informer.start();
});
process.on('SIGTERM', () => process.exit(0));
await informer.start();
