package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// checkConfig runs the checks of one ShardingConfig.
func (c *checker) checkConfig(ctx context.Context, config *v1alpha1.ShardingConfig) error {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(config.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(&config.Spec.Selector)})
	inner := checker{Session: c.Session, config: config, pods: pods.Items}
	inner.run(ctx, configChecks)
	for _, f := range inner.findings {
		f.Message = session.Identify(config).String() + ": " + f.Message
		c.findings = append(c.findings, f)
	}
	return err
}

func (c *checker) allConfigs(ctx context.Context) error {
	configs, err := c.Configs(ctx, c.scope)
	if session.Absent(err) {
		err = nil
	}
	for i := range configs {
		err = errors.Join(err, c.checkConfig(ctx, &configs[i]))
	}
	return err
}

func (c *checker) conditions(context.Context) error {
	if meta.IsStatusConditionTrue(c.config.Status.Conditions, v1alpha1.ConditionReady) {
		c.pass(fmt.Sprintf("the ShardingConfig serves its %d shards", len(session.ShardOrder(c.config))))
	}
	for _, condition := range c.config.Status.Conditions {
		switch trouble := session.Troubles([]metav1.Condition{condition}); {
		case condition.Status == metav1.ConditionUnknown && condition.Type == v1alpha1.ConditionWorking:
			c.warn(condition.Message, "")
		case len(trouble) == 0:
		case condition.Type == v1alpha1.ConditionLabelled && condition.Reason != "ResourceNotFound": // Missing labels cost only speed.
			c.warn(trouble[0], "")
		default:
			c.fail(trouble[0], "")
		}
	}
	for _, remark := range session.Remarks(c.config.Generation, &c.config.Status) {
		c.warn(remark, "")
	}
	return nil
}

func (c *checker) rollout(context.Context) error {
	switch r := c.config.Status.Rollout; {
	case r == nil:
	case r.Phase == v1alpha1.RolloutHalted:
		c.fail(r.Message, "")
	case r.Failure != nil:
		c.warn(r.Message, "push a fixed revision")
	case r.WaitingFor != "":
		c.warn(r.Message, "")
	}
	return nil
}

// spec repeats admission's warnings, which a GitOps tool shows to nobody.
func (c *checker) spec(context.Context) error {
	if reason, message := shardspec.Invalid(c.config); reason != "" {
		c.fail(message, "")
	}
	catalog, err := c.Catalog()
	if err != nil {
		return err
	}
	for _, warning := range shardspec.Warnings(&c.config.Spec, catalog) {
		c.warn(warning, "")
	}
	return nil
}

// lock finds an operator that holds a Lease, and not the one that the config names.
func (c *checker) lock(ctx context.Context) error {
	lock, held := shardspec.LockOf(c.config), c.heldLeases(ctx)
	leaders := slices.ContainsFunc(c.config.Status.Shards, func(s v1alpha1.ShardStatus) bool { return s.Leader != "" })
	if len(held) > 0 && (!leaders || lock.Kind == election.None) && !slices.Contains(held, lock) {
		c.fail(fmt.Sprintf("the operator holds the %s, which the config does not name", held[0]), "set "+lockSetting(held[0]))
	}
	return nil
}

// services finds what sends requests to sharded pods, each of which would answer from a partial cache.
func (c *checker) services(ctx context.Context) error {
	if !slices.ContainsFunc(c.config.Spec.Resources, func(r v1alpha1.ShardedResources) bool { return r.Read != v1alpha1.ReadAll }) {
		return nil
	}
	var services corev1.ServiceList
	if err := c.List(ctx, &services, client.InNamespace(c.config.Namespace)); err != nil {
		return err
	}
	hooks, _ := webhooks.List(ctx, c) // the Service is worth naming without them
	for _, service := range services.Items {
		if !slices.ContainsFunc(c.pods, func(pod corev1.Pod) bool { return serves(&service, &pod) }) {
			continue
		}
		what := "the Service " + service.Name
		var callers []string
		for _, hook := range hooks {
			if hook.Service == client.ObjectKeyFromObject(&service) {
				callers = append(callers, hook.Name)
			}
		}
		if len(callers) > 0 {
			what += ", and through it the webhook " + strings.Join(callers, ", ") + ","
		}
		c.warn(what+" selects sharded pods, each of which has only its own shard in its cache",
			"nothing, if it serves only metrics or answers without its cache; otherwise set read: All on what it consults")
	}
	return nil
}

func serves(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 && service.Namespace == pod.Namespace && session.Selects(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}, pod.Labels)
}
