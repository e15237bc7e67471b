package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const pageSize = 500

var (
	leaseKind     = coordinationv1.SchemeGroupVersion.WithKind("Lease")
	configMapKind = corev1.SchemeGroupVersion.WithKind("ConfigMap")
)

// deleteShardLocks goes by name, since an operator that replaces its lock may drop the label and the owner reference.
func (u *uninstaller) deleteShardLocks(ctx context.Context) error {
	for i := range u.sharded {
		config := &u.sharded[i]
		for _, shard := range shardOrder(&config.Spec) {
			for _, kind := range []schema.GroupVersionKind{leaseKind, configMapKind} {
				lock := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: ledger.ShardLockName(config.Name, shard)}}
				lock.SetGroupVersionKind(kind)
				if err := client.IgnoreNotFound(u.Delete(ctx, lock)); err != nil {
					return fmt.Errorf("delete %s: %w", describe(lock), err)
				}
			}
		}
	}
	return nil
}

func (u *uninstaller) deleteManaged(ctx context.Context) error {
	for _, kind := range []schema.GroupVersionKind{
		configMapKind, leaseKind, rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), rbacv1.SchemeGroupVersion.WithKind("Role"),
	} {
		list, err := u.listMetadata(ctx, kind, client.HasLabels{podspec.ManagedLabel})
		if err != nil {
			return err
		}
		for i := range list.Items {
			if err := client.IgnoreNotFound(u.Delete(ctx, &list.Items[i])); err != nil {
				return fmt.Errorf("delete %s: %w", describe(&list.Items[i]), err)
			}
		}
	}
	return nil
}

// stripSlotLabels looks at every resource, since labels outlast the config that asked for them and get copied.
func (u *uninstaller) stripSlotLabels(ctx context.Context) error {
	u.say("Removing slot labels, at up to %d objects a second", requestsPerSecond)
	lists, err := u.clientset.Discovery().ServerPreferredResources()
	if discovery.IsGroupDiscoveryFailedError(err) {
		u.note("Some groups could not be searched for slot labels: %v.", err)
	} else if err != nil {
		return fmt.Errorf("discover the cluster's resources: %w", err)
	}
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists))
	if err != nil {
		return err
	}
	objects, err := metadata.NewForConfig(u.config)
	if err != nil {
		return err
	}
	var failures []string
	for resource := range resources {
		for _, label := range []string{ownership.NamespaceSlotLabel, ownership.NameSlotLabel} {
			if err := u.strip(ctx, objects.Resource(resource), label); err != nil {
				failures = append(failures, fmt.Sprintf("%s: %v", resource.GroupResource(), err))
			}
		}
	}
	if ctx.Err() != nil || len(failures) == 0 {
		return ctx.Err()
	}
	slices.Sort(failures)
	return errors.New("some slot labels could not be removed:\n" + strings.Join(slices.Compact(failures), "\n"))
}

// strip goes on past an object that refuses, and returns the first refusal.
func (u *uninstaller) strip(ctx context.Context, objects metadata.Getter, label string) (refusal error) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:null,%q:null}}}`, ownership.NamespaceSlotLabel, ownership.NameSlotLabel)
	for options := (metav1.ListOptions{LabelSelector: label, Limit: pageSize}); ; {
		page, err := objects.List(ctx, options)
		if apierrors.IsResourceExpired(err) && options.Continue != "" {
			options.Continue = ""
			continue
		}
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		for _, object := range page.Items {
			_, err := objects.Namespace(object.Namespace).Patch(ctx, object.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			if err == nil {
				u.report.Unlabelled++
			} else if refusal == nil {
				refusal = client.IgnoreNotFound(err)
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			return refusal
		}
	}
}
