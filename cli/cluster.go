package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const (
	requestsPerSecond = 100
	pollInterval      = 250 * time.Millisecond
)

var (
	namespaceKind = corev1.SchemeGroupVersion.WithKind("Namespace")
	configKind    = v1alpha1.GroupVersion.WithKind("ShardingConfig")
	breakerKind   = v1alpha1.GroupVersion.WithKind("CircuitBreaker")
)

// cluster is a connection, and the namespace that the user chose.
type cluster struct {
	client.Client
	config    *rest.Config
	clientset kubernetes.Interface
	// catalog reads the cluster's resources, once.
	catalog   func() (apiresources.Catalog, error)
	namespace string
	// explicit says that the namespace was given as a flag.
	explicit bool
}

func (a *app) connect() (*cluster, error) {
	config, err := a.flags.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	c := &cluster{config: rest.CopyConfig(config)}
	c.config.QPS, c.config.Burst = requestsPerSecond, requestsPerSecond
	c.config.WarningHandler = rest.NoWarnings{}
	if c.namespace, c.explicit, err = a.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	types, builder := runtime.NewScheme(), runtime.NewSchemeBuilder(scheme.AddToScheme, v1alpha1.AddToScheme)
	if err := builder.AddToScheme(types); err != nil {
		return nil, err
	}
	log.SetLogger(logr.Discard())
	if c.Client, err = client.New(c.config, client.Options{Scheme: types}); err != nil {
		return nil, err
	}
	c.clientset, err = kubernetes.NewForConfig(c.config)
	c.catalog = sync.OnceValues(func() (apiresources.Catalog, error) { return apiresources.Discover(c.clientset.Discovery(), nil) })
	return c, err
}

// scope returns the namespace to list in.
func (c *cluster) scope(all bool) string {
	if all {
		return metav1.NamespaceAll
	}
	return c.namespace
}

func (c *cluster) configs(ctx context.Context, namespace string) ([]v1alpha1.ShardingConfig, error) {
	var list v1alpha1.ShardingConfigList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list ShardingConfigs: %w", err)
	}
	return list.Items, nil
}

// oneConfig returns the ShardingConfig that args name, or the namespace's only one.
func (c *cluster) oneConfig(ctx context.Context, args []string) (*v1alpha1.ShardingConfig, error) {
	if len(args) > 0 {
		config := &v1alpha1.ShardingConfig{}
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: args[0]}, config); err != nil {
			return nil, fmt.Errorf("in the namespace %s: %w", c.namespace, err)
		}
		return config, nil
	}
	configs, err := c.configs(ctx, c.namespace)
	if err != nil {
		return nil, err
	}
	switch len(configs) {
	case 0:
		return nil, fmt.Errorf("the namespace %s has no ShardingConfig: give the operator's namespace with -n", c.namespace)
	case 1:
		return &configs[0], nil
	}
	var names []string
	for _, config := range configs {
		names = append(names, config.Name)
	}
	return nil, fmt.Errorf("the namespace %s has several ShardingConfigs: name one of %s", c.namespace, strings.Join(names, ", "))
}

// meshedPods leaves out those that have ended.
func (c *cluster) meshedPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	list, err := c.clientset.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{
		LabelSelector: podspec.MeshedLabel, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return nil, fmt.Errorf("list meshed pods: %w", err)
	}
	return list.Items, nil
}

// listMetadata lists objects of any kind without their content.
func (c *cluster) listMetadata(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) (*metav1.PartialObjectMetadataList, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := c.List(ctx, list, options...); err != nil {
		return nil, fmt.Errorf("list each %s: %w", kind.Kind, err)
	}
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(kind)
	}
	return list, nil
}

// complete offers the names of a kind's objects as a first argument.
func (a *app) complete(kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		c, err := a.connect()
		if err != nil || (len(args) > 0 && kind != namespaceKind) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		list, err := c.listMetadata(ctx, kind, client.InNamespace(c.namespace))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var names []cobra.Completion
		for _, item := range list.Items {
			if strings.HasPrefix(item.Name, prefix) {
				names = append(names, item.Name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

func addTimeout(cmd *cobra.Command, timeout *time.Duration, initial time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", initial, "How long to wait for the mesh; 0 waits for ever")
}

// await polls until pending, which says what is still awaited, returns "". A timeout of 0 waits for ever.
func await(ctx context.Context, timeout time.Duration, pending func() (string, error)) error {
	if timeout < 0 {
		return errors.New("--timeout must not be negative")
	}
	for start := time.Now(); ; {
		what, err := pending()
		switch {
		case err != nil || what == "":
			return err
		case timeout > 0 && time.Since(start) > timeout:
			return fmt.Errorf("gave up after %s: %s", timeout, what)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted: %s", what)
		case <-time.After(pollInterval):
		}
	}
}
