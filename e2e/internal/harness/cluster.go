// Package harness drives a cluster that has the mesh installed, for the end-to-end tests.
//
// KUBECONFIG names the cluster. For one that hack/cluster did not make, E2E_AUDIT_LOG names its audit log, and
// E2E_CLUSTER a program with hack/cluster's signal and restart-apiserver commands.
//
// Methods fail the test on an error, and what they create goes when the test ends.
package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

// Timeout bounds every wait. It outlasts the slowest handover, that from a pod which never acknowledges.
const Timeout = 4 * time.Minute

var silenceLibrary = sync.OnceFunc(func() { log.SetLogger(logr.Discard()) })

// Cluster is one test's connection to the cluster, as an administrator.
type Cluster struct {
	Client    client.Client
	Clientset kubernetes.Interface
	Config    *rest.Config

	t           testing.TB
	auditMu     sync.Mutex
	auditOffset int64
	audited     []audit.Request
}

// New connects to the cluster.
func New(t testing.TB) *Cluster {
	t.Helper()
	silenceLibrary()
	// No fallback to ~/.kube/config: the tests stop the manager and the apiserver.
	require.NotEmpty(t, os.Getenv("KUBECONFIG"), "KUBECONFIG is not set: run the tests with 'make e2e'")
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	require.NoError(t, err)
	config.QPS = -1

	c := &Cluster{Config: config, t: t}
	c.Client = c.newClient(func(*runtime.Scheme) {})
	c.Clientset, err = kubernetes.NewForConfig(config)
	require.NoError(t, err)
	c.auditOffset = c.auditEnd()
	return c
}

func (c *Cluster) newClient(extend func(*runtime.Scheme)) client.Client {
	scheme := runtime.NewScheme()
	require.NoError(c.t, errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)))
	extend(scheme)
	cl, err := client.New(c.Config, client.Options{Scheme: scheme})
	require.NoError(c.t, err)
	return cl
}

// Await polls until check returns nil, and fails the test with its last error after Timeout.
func (c *Cluster) Await(what string, check func() error) {
	c.t.Helper()
	start := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := check()
		if err == nil {
			break
		}
		if time.Since(start) > Timeout {
			require.NoError(c.t, err, "waited %s for %s", Timeout, what)
		}
		time.Sleep(pause)
	}
	if took := time.Since(start); took > 2*time.Second {
		c.t.Logf("waited %s for %s", took.Round(100*time.Millisecond), what)
	}
}

// Namespace creates a namespace with a fresh name. If the test fails, its pods, events and logs are printed.
func (c *Cluster) Namespace(prefix string) string {
	c.t.Helper()
	name := prefix + "-" + rand.String(5)
	c.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	c.t.Cleanup(func() {
		if c.t.Failed() {
			c.dump(name)
		}
	})
	c.Await("the default service account", func() error {
		return c.Client.Get(c.t.Context(), client.ObjectKey{Namespace: name, Name: "default"}, &corev1.ServiceAccount{})
	})
	return name
}

// Tenants returns the namespaces tenant-0 to tenant-(n-1). All tests share them and none deletes them, because
// deleting a namespace costs the apiserver hundreds of requests.
func (c *Cluster) Tenants(n int) []string {
	c.t.Helper()
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("tenant-%d", i)
		err := c.Client.Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names[i]}})
		require.NoError(c.t, client.IgnoreAlreadyExists(err))
	}
	return names
}

// Create creates an object.
func (c *Cluster) Create(object client.Object) {
	c.t.Helper()
	require.NoError(c.t, c.Client.Create(c.t.Context(), object))
	c.deleteAtEnd(object)
}

func (c *Cluster) deleteAtEnd(object client.Object) {
	if object.GetNamespace() != "" && !strings.HasPrefix(object.GetNamespace(), "tenant-") {
		return // it goes with its namespace, which is dumped first
	}
	c.t.Cleanup(func() { assert.NoError(c.t, client.IgnoreNotFound(c.Client.Delete(context.Background(), object))) })
}

// Apply applies YAML documents. Namespaced objects that name no namespace go into the given one.
func (c *Cluster) Apply(namespace, documents string) {
	c.t.Helper()
	require.NoError(c.t, c.TryApply(namespace, documents))
}

// TryApply is Apply for input that may be refused.
func (c *Cluster) TryApply(namespace, documents string) error {
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(documents), 4096)
	for {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(object.Object) == 0 {
			continue
		}
		namespaced, err := c.Client.IsObjectNamespaced(object)
		if err != nil {
			return err
		}
		if namespaced && object.GetNamespace() == "" {
			object.SetNamespace(namespace)
		}
		err = c.Client.Apply(c.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("e2e"), client.ForceOwnership)
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		c.deleteAtEnd(object)
	}
}

// Update reads the object afresh, calls change, and writes it, until there is no conflict.
func (c *Cluster) Update(object client.Object, change func()) {
	c.t.Helper()
	c.Await("an update of "+object.GetName(), func() error {
		if err := c.Client.Get(c.t.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change()
		err := c.Client.Update(c.t.Context(), object)
		c.failIfRefused(err)
		return err
	})
}

// failIfRefused ends a wait for a write that no retry would get through.
func (c *Cluster) failIfRefused(err error) {
	c.t.Helper()
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		require.NoError(c.t, err)
	}
}

// ReadFile returns a file of the repository.
func (c *Cluster) ReadFile(path string) string {
	c.t.Helper()
	content, err := os.ReadFile(filepath.Join(repo.Root(), path))
	require.NoError(c.t, err)
	return string(content)
}

// Kubectl runs kubectl and returns all that it printed.
func (c *Cluster) Kubectl(args ...string) (string, error) {
	kubectl, err := repo.Tool("kubectl")
	if err != nil {
		return "", err
	}
	return run(kubectl, args...)
}

// Helm runs helm in a namespace.
func (c *Cluster) Helm(namespace string, args ...string) error {
	helm, err := repo.Tool("helm")
	if err == nil {
		_, err = run(helm, append(args, "--namespace", namespace)...)
	}
	return err
}

func run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %q: %w: %s", filepath.Base(program), args, err, out)
	}
	return string(out), err
}
