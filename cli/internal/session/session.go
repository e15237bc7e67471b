// Package session is what the commands share: the connection, the output, and ways to find the mesh and its operators.
package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
)

// RequestsPerSecond bounds what a command asks of the apiserver.
const RequestsPerSecond = 100

const pollInterval = 250 * time.Millisecond

// The kinds that commands list or complete.
var (
	NamespaceKind  = corev1.SchemeGroupVersion.WithKind("Namespace")
	ConfigMapKind  = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	LeaseKind      = coordinationv1.SchemeGroupVersion.WithKind("Lease")
	DeploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")
	ConfigKind     = v1alpha1.GroupVersion.WithKind("ShardingConfig")
	BreakerKind    = v1alpha1.GroupVersion.WithKind("CircuitBreaker")
	FaultKind      = v1alpha1.GroupVersion.WithKind("FaultInjection")
	FilterKind     = v1alpha1.GroupVersion.WithKind("CacheFilter")
)

// Session is one run of the command. Connect sets all but its first three fields.
type Session struct {
	genericiooptions.IOStreams
	Flags  *genericclioptions.ConfigFlags
	Format Format

	client.Client
	Config    *rest.Config
	Clientset kubernetes.Interface
	// Catalog reads the cluster's resources, once.
	Catalog   func() (apiresources.Catalog, error)
	Namespace string
	// Explicit says that the namespace was given as a flag.
	Explicit bool
}

// Connect reads the kubeconfig.
func (c *Session) Connect() error {
	config, err := c.Flags.ToRESTConfig()
	if err == nil {
		c.Namespace, c.Explicit, err = c.Flags.ToRawKubeConfigLoader().Namespace()
	}
	if err != nil {
		return fmt.Errorf("read the kubeconfig: %w", err)
	}
	c.Config = rest.CopyConfig(config)
	c.Config.QPS, c.Config.Burst, c.Config.WarningHandler = RequestsPerSecond, RequestsPerSecond, rest.NoWarnings{}
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), v1alpha1.AddToScheme(types)); err != nil {
		return err
	}
	log.SetLogger(logr.Discard())
	if c.Client, err = client.New(c.Config, client.Options{Scheme: types}); err != nil {
		return err
	}
	c.Clientset, err = kubernetes.NewForConfig(c.Config)
	c.Catalog = sync.OnceValues(func() (apiresources.Catalog, error) { return apiresources.Discover(c.Clientset.Discovery(), nil) })
	return err
}

// Connected adapts a command's body that needs the cluster.
func (c *Session) Connected(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := c.Connect(); err != nil {
			return err
		}
		return run(cmd.Context(), args)
	}
}

// Group makes a parent command that refuses a misspelt child, where cobra would print help and succeed.
func Group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}
