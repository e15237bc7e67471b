// Package backfill keeps slot labels on sharded objects. It points the slot webhooks at the sharded resources, labels the
// objects that exist already, and repairs what the webhooks missed.
//
// It holds one page of metadata per resource at most, however many objects there are.
package backfill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

const (
	// patchesPerSecond is shared by all resources.
	patchesPerSecond = 100
	// retryInterval paces whatever waits for a person: a permission, a CRD.
	retryInterval = 3 * time.Second
	// rediscoverInterval is how soon a resource that went away or changed its version is noticed at the latest.
	rediscoverInterval = time.Minute
)

// Backfill runs in the leading manager.
type Backfill struct {
	log       logr.Logger
	cache     cache.Cache
	client    kubernetes.Interface
	metadata  metadata.Interface
	limiter   *rate.Limiter
	resources *apiresources.Cache

	resync   wakeup.Signal // the configs, the webhooks or the cluster's resources may have changed
	progress wakeup.Signal // a labeller's state has changed
	changes  chan event.GenericEvent

	// These belong to Start's goroutine.
	configs    []v1alpha1.ShardingConfig
	catalog    apiresources.Catalog
	labellers  map[target]*labeller
	webhookErr error

	mu         sync.Mutex
	conditions map[types.UID]metav1.Condition
	trust      map[target]Trust
}

// Setup adds the backfill to a manager.
func Setup(mgr ctrl.Manager, resources *apiresources.Cache) (*Backfill, error) {
	config := rest.CopyConfig(mgr.GetConfig())
	config.QPS, config.RateLimiter = -1, nil
	client, err := kubernetes.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	metadataClient, err := metadata.NewForConfigAndClient(config, mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	b := &Backfill{
		log:       mgr.GetLogger().WithName("backfill"),
		cache:     mgr.GetCache(),
		client:    client,
		resources: resources,
		metadata:  metadataClient,
		limiter:   rate.NewLimiter(patchesPerSecond, patchesPerSecond),
		resync:    wakeup.NewSignal(),
		progress:  wakeup.NewSignal(),
		changes:   make(chan event.GenericEvent, 64),
		labellers: map[target]*labeller{},
	}
	return b, mgr.Add(b)
}

// Condition returns a config's Labelled condition. It answers from memory.
func (b *Backfill) Condition(config *v1alpha1.ShardingConfig) metav1.Condition {
	b.mu.Lock()
	known, ok := b.conditions[config.UID]
	b.mu.Unlock()
	if !ok || known.ObservedGeneration != config.Generation {
		known = checking.condition(config)
	}
	// A manager that has just taken over repeats its predecessor until it knows better.
	last := meta.FindStatusCondition(config.Status.Conditions, v1alpha1.ConditionLabelled)
	if known.Reason == checking.reason && last != nil && last.ObservedGeneration == config.Generation {
		return *last
	}
	return known
}

// Changes delivers each ShardingConfig whose condition, or the trust in whose labels, may have changed. It must be read.
func (b *Backfill) Changes() <-chan event.GenericEvent { return b.changes }

// Start is called by the manager, and returns when ctx ends.
func (b *Backfill) Start(ctx context.Context) error {
	informer, err := b.cache.GetInformer(ctx, &v1alpha1.ShardingConfig{})
	if err != nil {
		return fmt.Errorf("watch ShardingConfigs: %w", err)
	}
	handler := toolscache.ResourceEventHandlerFuncs{AddFunc: func(any) { b.resync.Send() }, DeleteFunc: func(any) { b.resync.Send() }}
	handler.UpdateFunc = func(old, updated any) {
		before, after := old.(metav1.Object), updated.(metav1.Object)
		if before.GetGeneration() != after.GetGeneration() || before.GetUID() != after.GetUID() {
			b.resync.Send()
		}
	}
	if _, err := informer.AddEventHandler(handler); err != nil {
		return fmt.Errorf("watch ShardingConfigs: %w", err)
	}
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { b.watchWebhooks(ctx) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-b.progress:
		case <-b.resync:
			timer.Reset(b.sync(ctx, &background))
		case <-timer.C:
			timer.Reset(b.sync(ctx, &background))
		}
		b.publish(ctx)
	}
}

// sync brings the webhooks and the set of labellers in step with the configs, and says when to do so again.
func (b *Backfill) sync(ctx context.Context, background *sync.WaitGroup) time.Duration {
	var list v1alpha1.ShardingConfigList
	if err := b.cache.List(ctx, &list); err != nil {
		b.log.Error(err, "Cannot list ShardingConfigs")
		return retryInterval
	}
	b.webhookErr = b.syncWebhooks(ctx, list.Items)
	var found apiresources.Catalog
	var err error
	if len(list.Items) > 0 {
		found, err = b.resources.Get(0)
	}
	next := rediscoverInterval
	if failure := errors.Join(b.webhookErr, err); failure != nil && ctx.Err() == nil {
		b.log.Error(failure, "Cannot keep slot labels in step")
		next = retryInterval
	}
	if err != nil {
		return next
	}
	b.configs, b.catalog = list.Items, found

	wanted := map[target]bool{}
	for i := range b.configs {
		if len(shardspec.Missing(&b.configs[i].Spec, b.catalog)) > 0 {
			next = retryInterval
		}
		for _, t := range targetsOf(&b.configs[i], b.catalog) {
			wanted[t] = true
		}
	}
	for t, l := range b.labellers {
		if !wanted[t] {
			l.stop()
			delete(b.labellers, t)
		}
	}
	for t := range wanted {
		if b.labellers[t] == nil {
			running, stop := context.WithCancel(ctx)
			l := &labeller{target: t, backfill: b, stop: stop}
			l.state.Store(&checking)
			b.labellers[t] = l
			background.Go(func() { l.run(running) })
		}
	}
	return next
}

// publish stores every config's condition, and announces those that changed.
func (b *Backfill) publish(ctx context.Context) {
	conditions := make(map[types.UID]metav1.Condition, len(b.configs))
	for i := range b.configs {
		config := &b.configs[i]
		conditions[config.UID] = b.stateOf(config).condition(config)
	}
	trust := map[target]Trust{}
	for t, l := range b.labellers {
		trust[t] = Trust(l.trust.Load())
	}
	b.mu.Lock()
	before, trustChanged := b.conditions, !maps.Equal(b.trust, trust)
	b.conditions, b.trust = conditions, trust
	b.mu.Unlock()
	for i := range b.configs {
		if config := &b.configs[i]; trustChanged || before[config.UID] != conditions[config.UID] {
			select {
			case b.changes <- event.GenericEvent{Object: config}:
			case <-ctx.Done():
				return
			}
		}
	}
}
