package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// QuirksName is that of the Deployment of e2e/quirks, and its pods' label "app".
const QuirksName = "quirks"

// Quirks is e2e/quirks in a namespace and an API group of its own.
type Quirks struct {
	*Cluster
	Namespace, Group string
	Replicas         int
	Meshed           bool
	// Container is more of the container's spec, in flow style.
	Container string
}

const quirksSetup = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.%[1]s.example.com}
spec:
  group: %[1]s.example.com
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]}`

// NewQuirks installs the CRD, and starts no pod.
func (c *Cluster) NewQuirks(prefix string) *Quirks {
	c.t.Helper()
	q := &Quirks{Cluster: c, Namespace: c.Namespace(prefix), Replicas: 1}
	q.Group = q.Namespace + ".example.com"
	c.Apply(q.Namespace, fmt.Sprintf(quirksSetup, q.Namespace))
	_, err := c.Kubectl("wait", "--for=condition=Established", "crd/databases."+q.Group)
	require.NoError(c.t, err)
	c.t.Cleanup(func() {
		if !c.t.Failed() { // else the dump needs them
			_, _ = c.Kubectl("delete", "--namespace", q.Namespace, "deployment", QuirksName, "--cascade=foreground", "--ignore-not-found")
		}
		for _, database := range q.Databases() {
			_ = c.Client.Patch(context.Background(), &database, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
		}
		_, err := c.Kubectl("delete", "statefulsets,configmaps,secrets,services,roles,namespaces", "--all-namespaces", "--selector", q.Selector(), "--wait=false")
		assert.NoError(c.t, err)
	})
	return q
}

// Selector picks all that the operator sees.
func (q *Quirks) Selector() string { return "quirks=" + q.Namespace }

// Manifest returns the Deployment. An argument without dashes is a quirk.
func (q *Quirks) Manifest(args ...string) string {
	args = slices.Clone(args)
	for i, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			args[i] = "--quirk=" + arg
		}
	}
	encoded, err := json.Marshal(args)
	require.NoError(q.t, err)
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: quirks}
spec:
  replicas: %d
  selector: {matchLabels: {app: quirks}}
  template:
    metadata: {labels: {app: quirks}, annotations: {ctrlmesh.dev/inject: "%t"}}
    spec:
      volumes: [{name: settings, configMap: {name: settings, optional: true}}]
      containers:
      - {name: operator, image: "ctrlmesh.dev/quirks:dev", args: %s, env: [{name: NAMESPACE, value: %s}], volumeMounts: [{name: settings, mountPath: /settings}], %s}
`, q.Replicas, q.Meshed, encoded, q.Namespace, q.Container)
}

// Run applies the Deployment, and waits until only its new pods are there.
func (q *Quirks) Run(args ...string) {
	q.t.Helper()
	q.Apply(q.Namespace, q.Manifest(args...))
	_, err := q.Kubectl("rollout", "status", "--namespace", q.Namespace, "deployment/"+QuirksName, "--timeout=4m")
	require.NoError(q.t, err)
	q.AwaitPods(q.Namespace, "app="+QuirksName, q.Replicas)
}

// Name returns one for an object in a namespace that tests share.
func (q *Quirks) Name(suffix string) string { return q.Namespace + "-" + suffix }

// Meta returns the metadata of an object that the operator sees, for a manifest.
func (q *Quirks) Meta(namespace, name, more string) string {
	return fmt.Sprintf("{namespace: %q, name: %s, labels: {quirks: %s}, %s}", namespace, name, q.Namespace, more)
}

// Database returns a manifest.
func (q *Quirks) Database(namespace, name, spec string) string {
	return fmt.Sprintf("{apiVersion: %s/v1, kind: Database, metadata: %s, spec: {%s}}", q.Group, q.Meta(namespace, name, ""), spec)
}

// AddDatabases makes n, named Name("0") and so on, each in the tenant of its number.
func (q *Quirks) AddDatabases(n int, spec string) {
	q.t.Helper()
	for i, tenant := range q.Tenants(n) {
		q.Apply(tenant, q.Database(tenant, q.Name(fmt.Sprint(i)), spec))
	}
}

// Databases lists them.
func (q *Quirks) Databases() []unstructured.Unstructured {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: q.Group, Version: "v1", Kind: "DatabaseList"})
	require.NoError(q.t, q.Client.List(context.Background(), &list))
	return list.Items
}

// Settle waits until the operator has been through every Database, and there are so many pods, all ready.
func (q *Quirks) Settle(pods int) {
	q.t.Helper()
	q.Await("every Database to be reconciled", func() error {
		for _, database := range q.Databases() {
			if seen, _, _ := unstructured.NestedString(database.Object, "status", "observedGeneration"); seen != fmt.Sprint(database.GetGeneration()) {
				return fmt.Errorf("%s is not", database.GetName())
			}
		}
		return allReady(q.Pods("", q.Selector()), pods)
	})
}
