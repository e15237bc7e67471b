package validate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// ShardingConfigs admits ShardingConfigs.
type ShardingConfigs struct {
	// Reader must not be a cache, since two configs are often applied together.
	Reader client.Reader
	// Writer creates SubjectAccessReviews.
	Writer    client.Writer
	Discovery discovery.DiscoveryInterface
	Serving   *serving.Finder
}

// Handle implements admission.Handler.
func (v *ShardingConfigs) Handle(ctx context.Context, req admission.Request) admission.Response {
	return judge(ctx, req, v.check)
}

func (v *ShardingConfigs) check(ctx context.Context, config, old *v1alpha1.ShardingConfig, found *verdict) error {
	if config.Namespace = found.Namespace; found.updating && equality.Semantic.DeepEqual(config.Spec, old.Spec) {
		return nil
	}
	var all v1alpha1.ShardingConfigList
	catalog, err := apiresources.Discover(v.Discovery, nil)
	if err := errors.Join(err, v.Reader.List(ctx, &all)); err != nil {
		return fmt.Errorf("read the cluster's resources and ShardingConfigs: %w", err)
	}
	others := slices.DeleteFunc(all.Items, func(c v1alpha1.ShardingConfig) bool { return c.Namespace == config.Namespace && c.Name == config.Name })
	neighbours := slices.DeleteFunc(slices.Clone(others), func(c v1alpha1.ShardingConfig) bool { return c.Namespace != config.Namespace })

	found.checkSelectors(&config.Spec)
	// The selector is immutable, and a clash that arose later must not block the edit that eases it.
	if !found.updating && len(found.problems) == 0 {
		if err := v.checkOverlap(ctx, config, neighbours, found); err != nil {
			return err
		}
	}
	if !found.updating || shardspec.LockOf(config) != shardspec.LockOf(old) {
		found.checkLock(shardspec.LockOf(config), others)
	}
	found.checkSize(config, old, neighbours)
	resources := found.checkResources(&config.Spec, &old.Spec, catalog)
	found.checkLag(&config.Spec)
	found.checkKeys(&config.Spec, catalog)
	found.checkMissing(&config.Spec, &old.Spec)
	v.checkServing(ctx, config, found)
	found.warnings = append(found.warnings, shardspec.Warnings(&config.Spec, catalog)...)
	return v.checkAuthor(ctx, found.UserInfo, append(neededAccess(shardspec.LockOf(config), resources), undoAccess(config)...), found)
}
