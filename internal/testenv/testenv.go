// Package testenv gives a test package one real etcd and kube-apiserver on loopback, with RBAC on.
// There is no controller manager or kubelet: pods never run, and nothing is collected as garbage.
//
//	var env = testenv.New(testenv.WithCRDs())
//
//	func TestMain(m *testing.M) { os.Exit(env.Run(m)) }
package testenv

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

// Env is an apiserver that starts when a test first asks for it, so that a run of pure tests does not wait for one.
type Env struct {
	server envtest.Environment
	crds   bool
	// leaseEtcd is nil unless Leases have an etcd of their own.
	leaseEtcd *envtest.Etcd

	once   sync.Once
	config *rest.Config
	err    error
}

// Option changes how the apiserver starts.
type Option func(*Env)

// WithCRDs installs the CRDs of manifests/crds.
func WithCRDs() Option { return func(e *Env) { e.crds = true } }

// WithFlag sets a flag of kube-apiserver, named without dashes.
func WithFlag(name, value string) Option {
	return func(e *Env) { e.server.ControlPlane.GetAPIServer().Configure().Set(name, value) }
}

// WithExternalNames lets the apiserver call a webhook by a Service of type ExternalName, which the test points at loopback.
func WithExternalNames() Option { return WithFlag("enable-aggregator-routing", "false") }

// WithLeaseEtcd stores Leases in a second etcd, as large clusters do.
func WithLeaseEtcd() Option {
	return func(e *Env) { e.leaseEtcd = &envtest.Etcd{StartTimeout: time.Minute, StopTimeout: time.Minute} }
}

// New starts nothing.
func New(options ...Option) *Env {
	e := &Env{}
	// A webhook's Service has no endpoints here, so a call fails at once. Otherwise it would go to the cluster IP, off loopback.
	WithFlag("enable-aggregator-routing", "true")(e)
	for _, option := range options {
		option(e)
	}
	return e
}

// Run runs the package's tests, stops the apiserver, and returns the exit code.
func (e *Env) Run(m *testing.M) int {
	log.SetLogger(logr.Discard()) // Before any test runs: the first call is not safe beside another.
	code := m.Run()
	if err := e.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the test apiserver:", err)
		return 1
	}
	return code
}

// Stop is for an Env that a single test has made for itself.
func (e *Env) Stop() (err error) {
	if e.config != nil {
		err = e.server.Stop()
	}
	if e.leaseEtcd != nil && e.leaseEtcd.URL != nil {
		err = errors.Join(err, e.leaseEtcd.Stop())
	}
	return err
}

func (e *Env) start() (*rest.Config, error) {
	etcd, err := repo.Tool("etcd")
	if err != nil {
		return nil, err
	}
	apiserver, err := repo.Tool("kube-apiserver")
	if err != nil {
		return nil, err
	}
	plane := &e.server.ControlPlane
	plane.Etcd = &envtest.Etcd{Path: etcd}
	plane.GetAPIServer().Path = apiserver
	if plane.KubectlPath, err = repo.Tool("kubectl"); err != nil {
		return nil, err
	}
	if e.leaseEtcd != nil {
		e.leaseEtcd.Path = etcd
		if err := e.leaseEtcd.Start(); err != nil {
			return nil, err
		}
		plane.GetAPIServer().Configure().Set("etcd-servers-overrides", "coordination.k8s.io/leases#"+e.leaseEtcd.URL.String())
	}
	// Without this, a watch that a test left open holds up the apiserver's exit for a minute.
	plane.GetAPIServer().Configure().Set("shutdown-watch-termination-grace-period", "1s")
	e.server.UseExistingCluster = new(false)
	e.server.ControlPlaneStartTimeout = 3 * time.Minute
	e.server.ControlPlaneStopTimeout = 2 * time.Minute
	if e.crds {
		e.server.CRDDirectoryPaths = []string{filepath.Join(repo.Root(), "manifests", "crds")}
		e.server.ErrorIfCRDPathMissing = true
		e.server.CRDInstallOptions.MaxTime = time.Minute
	}
	config, err := e.server.Start()
	if err != nil {
		_ = e.server.Stop() // it may be half started; the first error is the one to report
		return nil, err
	}
	return config, nil
}

// Config returns a copy of an administrator's configuration. It authenticates by client certificate.
func (e *Env) Config(t testing.TB) *rest.Config {
	t.Helper()
	e.once.Do(func() { e.config, e.err = e.start() })
	require.NoError(t, e.err, "starting the test apiserver")
	return rest.CopyConfig(e.config)
}

// Clientset returns an administrator's client.
func (e *Env) Clientset(t testing.TB) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(e.Config(t))
	require.NoError(t, err)
	return client
}

// Kubeconfig writes an administrator's kubeconfig and returns its path.
func (e *Env) Kubeconfig(t testing.TB) string {
	t.Helper()
	e.Config(t)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(path, e.server.KubeConfig, 0o600))
	return path
}

// Namespace creates a namespace with a fresh name.
func (e *Env) Namespace(t testing.TB) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	namespace, err := e.Clientset(t).CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
	return namespace.Name
}

// Token returns a token of a service account, which it creates if need be. It grants no role.
func (e *Env) Token(t testing.TB, namespace, name string) string {
	t.Helper()
	accounts := e.Clientset(t).CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		require.NoError(t, err)
	}
	token, err := accounts.CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	return token.Status.Token
}

// ConfigFor returns a configuration that authenticates with a service account's Token.
func (e *Env) ConfigFor(t testing.TB, namespace, name string) *rest.Config {
	t.Helper()
	config := rest.AnonymousClientConfig(e.Config(t))
	config.BearerToken = e.Token(t, namespace, name)
	return config
}
