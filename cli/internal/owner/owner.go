// Package owner is `ctrlmesh owner`.
package owner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

type ownerReport struct {
	Owners []ownerRow `json:"owners"`
}

// ownerRow is the answer for those of a config's resources that share it.
type ownerRow struct {
	Config    string   `json:"shardingConfig"`
	Resources []string `json:"resources"`
	// Shard is empty where no one shard owns the objects. Why then says so.
	Shard  string `json:"shard,omitempty"`
	Leader string `json:"leader,omitempty"`
	Why    string `json:"why"`
	// Next is the owner to be, during a handover that moves the objects.
	Next string `json:"next,omitempty"`
}

func (r ownerReport) Text(p *session.Page) {
	p.Row("SHARDINGCONFIG", "RESOURCES", "SHARD", "LEADER", "WHY")
	for _, o := range r.Owners {
		if o.Next != "" {
			o.Why += "; moving to shard " + o.Next
		}
		p.Row(o.Config, strings.Join(o.Resources, ","), o.Shard, o.Leader, o.Why)
	}
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	return &cobra.Command{
		Use: "owner NAMESPACE [NAME]", Short: "Say which shard and pod own a namespace's objects",
		Long: "Say which shard and pod own a namespace's objects, for every ShardingConfig, or for those in the namespace given with -n.\n" +
			`NAME matters for resources that are sharded by name or key; where no object has that name, it is taken as a key. For a cluster-scoped object, give "" as NAMESPACE.`,
		Args: cobra.RangeArgs(1, 2), ValidArgsFunction: c.Complete(session.NamespaceKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			namespace, name := args[0], append(args, "")[1]
			if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 && (namespace != "" || name == "") {
				return fmt.Errorf("%q is not a namespace's name: %s", namespace, problems[0])
			}
			configs, err := c.Configs(ctx, c.Scope(!c.Explicit))
			if err != nil {
				return err
			}
			var r ownerReport
			for i := range configs {
				owners, err := c.owners(ctx, &configs[i], namespace, name)
				if err != nil {
					return fmt.Errorf("ShardingConfig %s: %w", session.Identify(&configs[i]), err)
				}
				r.Owners = append(r.Owners, owners...)
			}
			if len(r.Owners) == 0 {
				return errors.New("no ShardingConfig shards such objects; -n, if given, is the operator's namespace")
			}
			return c.Print(r)
		}),
	}
}

// owners answers from the layout in force, which may be older than the config's spec.
func (c *command) owners(ctx context.Context, config *v1alpha1.ShardingConfig, namespace, name string) ([]ownerRow, error) {
	stored, err := c.Ledger(ctx, config.Namespace)
	if err != nil {
		return nil, err
	}
	record := stored.Configs[config.Name]
	if record == nil {
		return []ownerRow{{Config: session.Identify(config).String(), Resources: []string{}, Why: "the manager has not laid out its shards yet"}}, nil
	}
	layout, next := stored.Layouts[record.Layout], stored.Layouts[record.Next]
	catalog, err := c.Catalog()
	if err != nil {
		return nil, err
	}
	var owners []ownerRow
	for i := range layout.Resources {
		resource := &layout.Resources[i]
		object, ok := locate(catalog, resource, namespace, name)
		if !ok {
			continue
		}
		if resource.HasKeys() && name != "" {
			if object, err = c.withKey(ctx, catalog[resource.GroupResource()], resource, object); err != nil {
				return nil, err
			}
		}
		o := ownerRow{Config: session.Identify(config).String()}
		decision := layout.Owner(resource, object)
		o.Shard, o.Why = decision.Shard, decision.Why()
		if object.Key.Value != "" {
			o.Why += " " + object.Key.Value
		}
		if next != nil && next.Resource(resource.GroupResource()) != nil {
			if shard := next.Owner(next.Resource(resource.GroupResource()), object).Shard; shard != o.Shard {
				o.Next = shard
			}
		}
		for _, shard := range config.Status.Shards {
			if shard.Name == o.Shard {
				o.Leader = shard.Leader
			}
		}
		same := slices.IndexFunc(owners, func(other ownerRow) bool {
			return other.Shard == o.Shard && other.Why == o.Why && other.Next == o.Next
		})
		if same < 0 {
			same, owners = len(owners), append(owners, o)
		}
		owners[same].Resources = append(owners[same].Resources, resource.GroupResource().String())
	}
	return owners, nil
}

// locate returns the object of a resource that the user asks about, if it can have one.
func locate(catalog apiresources.Catalog, resource *ownership.Resource, namespace, name string) (object ownership.Object, ok bool) {
	if resource.IsNamespaces() && namespace != "" {
		return ownership.Object{Name: namespace}, true
	}
	served, exists := catalog[resource.GroupResource()]
	return ownership.Object{Namespace: namespace, Name: name}, exists && served.Namespaced == (namespace != "")
}

// withKey reads an object's key. If there is no such object, the name stands for the key of a parent's children.
func (c *command) withKey(ctx context.Context, served metav1.APIResource, resource *ownership.Resource, object ownership.Object) (ownership.Object, error) {
	stored := &metav1.PartialObjectMetadata{}
	stored.SetGroupVersionKind(schema.GroupVersionKind{Group: served.Group, Version: served.Version, Kind: served.Kind})
	if err := c.Get(ctx, client.ObjectKey{Namespace: object.Namespace, Name: object.Name}, stored); err != nil {
		object.Key = ownership.Key{From: resource.Key, Value: object.Name}
		return object, client.IgnoreNotFound(err)
	}
	return resource.ObjectOf(stored), nil
}
