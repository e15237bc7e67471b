package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

// Scope returns the namespace to list in.
func (c *Session) Scope(all bool) string {
	if all {
		return metav1.NamespaceAll
	}
	return c.Namespace
}

func (c *Session) Configs(ctx context.Context, namespace string) ([]v1alpha1.ShardingConfig, error) {
	var list v1alpha1.ShardingConfigList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list ShardingConfigs: %w", err)
	}
	return list.Items, nil
}

// OneConfig returns the ShardingConfig that args name, or the namespace's only one.
func (c *Session) OneConfig(ctx context.Context, args []string) (*v1alpha1.ShardingConfig, error) {
	if len(args) > 0 {
		config := &v1alpha1.ShardingConfig{}
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: args[0]}, config); err != nil {
			return nil, fmt.Errorf("in the namespace %s: %w", c.Namespace, err)
		}
		return config, nil
	}
	configs, err := c.Configs(ctx, c.Namespace)
	if err != nil {
		return nil, err
	}
	switch len(configs) {
	case 0:
		return nil, fmt.Errorf("the namespace %s has no ShardingConfig: give the operator's namespace with -n", c.Namespace)
	case 1:
		return &configs[0], nil
	}
	var names []string
	for _, config := range configs {
		names = append(names, config.Name)
	}
	return nil, fmt.Errorf("the namespace %s has several ShardingConfigs: name one of %s", c.Namespace, strings.Join(names, ", "))
}

// MeshedPods leaves out those that have ended.
func (c *Session) MeshedPods(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	list, err := c.Clientset.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{
		LabelSelector: podspec.MeshedLabel, FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return nil, fmt.Errorf("list meshed pods: %w", err)
	}
	return list.Items, nil
}

// ListMetadata lists objects of any kind without their content.
func (c *Session) ListMetadata(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) (*metav1.PartialObjectMetadataList, error) {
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

// Complete offers the names of a kind's objects as a first argument.
func (c *Session) Complete(kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if c.Connect() != nil || (len(args) > 0 && kind != NamespaceKind) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		list, err := c.ListMetadata(ctx, kind, client.InNamespace(c.Namespace))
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

func Selects(selector *metav1.LabelSelector, set map[string]string) bool {
	return shardspec.Selector(selector).Matches(labels.Set(set))
}

func AddTimeout(cmd *cobra.Command, timeout *time.Duration, initial time.Duration) {
	cmd.Flags().DurationVar(timeout, "timeout", initial, "How long to wait for the mesh; 0 waits for ever")
}

// Await polls until pending, which says what is still awaited, returns "". A timeout of 0 waits for ever.
func Await(ctx context.Context, timeout time.Duration, pending func() (string, error)) error {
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
		case !wakeup.Sleep(ctx, pollInterval):
			return fmt.Errorf("interrupted: %s", what)
		}
	}
}

func (c *Session) Ledger(ctx context.Context, namespace string) (*ledger.Ledger, error) {
	var stored corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ledger.ConfigMapName}, &stored); err != nil {
		return &ledger.Ledger{}, client.IgnoreNotFound(err)
	}
	return ledger.Decode(stored.Data[ledger.ConfigMapKey])
}

// Admit has the apiserver and the webhook check an object, and fill in its defaults. Nothing is stored.
func (c *Session) Admit(ctx context.Context, kind schema.GroupVersionKind, object client.Object) error {
	var stored metav1.PartialObjectMetadata
	stored.SetGroupVersionKind(kind)
	err := c.Get(ctx, client.ObjectKeyFromObject(object), &stored)
	object.SetResourceVersion(stored.ResourceVersion)
	object.SetUID(stored.UID)
	switch {
	case apierrors.IsNotFound(err):
		return c.Create(ctx, object, client.DryRunAll)
	case err != nil:
		return err
	}
	return c.Update(ctx, object, client.DryRunAll)
}

// CacheFilters finds none where the mesh is of a release without that kind.
func (c *Session) CacheFilters(ctx context.Context, namespace string) ([]v1alpha1.CacheFilter, error) {
	var list v1alpha1.CacheFilterList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); !meta.IsNoMatchError(err) {
		return list.Items, err
	}
	return nil, nil
}

func Absent(err error) bool { return client.IgnoreNotFound(err) == nil || meta.IsNoMatchError(err) }

// Listed returns "" for no names.
func Listed(what string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return what + ": " + strings.Join(names, ", ")
}

// Object is one that the user has named.
type Object struct {
	metav1.APIResource
	client.ObjectKey
}

// Resource is written as "deployments.apps".
func (o Object) Resource() string {
	return schema.GroupResource{Group: o.Group, Resource: o.APIResource.Name}.String()
}

// FindObject reads KIND/NAME as kubectl does. It need not exist.
func (c *Session) FindObject(arg, namespace string) (found Object, err error) {
	kind, name, _ := strings.Cut(strings.TrimSpace(arg), "/")
	if name == "" || strings.Contains(name, "/") {
		return found, fmt.Errorf("%q is not KIND/NAME", arg)
	}
	catalog, err := c.Catalog()
	if catalog == nil {
		return found, err
	}
	if found.APIResource, err = catalog.Find(kind); found.Namespaced {
		found.Namespace = cmp.Or(strings.TrimSpace(namespace), c.Namespace)
	}
	found.ObjectKey.Name = name
	return found, err
}

// FindResource reads a kind or a resource as kubectl does, and writes it as "deployments.apps".
func (c *Session) FindResource(text string) (string, error) {
	catalog, err := c.Catalog()
	if catalog == nil {
		return "", err
	}
	found, err := catalog.Find(strings.TrimSpace(text))
	return Object{APIResource: found}.Resource(), err
}

// Answer is what one pod has said, and when, or why it has not.
type Answer[T any] struct {
	Pod   *corev1.Pod
	Value T
	At    time.Time
	Err   error
}

// AskEach asks several pods at a time. The timeout is for each.
func AskEach[T any](ctx context.Context, pods []corev1.Pod, timeout time.Duration, ask func(context.Context, *corev1.Pod) (T, error)) []Answer[T] {
	const parallel = 16
	answers := make([]Answer[T], len(pods))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallel, len(pods), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		value, err := ask(ctx, &pods[i])
		answers[i] = Answer[T]{&pods[i], value, time.Now(), err}
	})
	return answers
}
