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
)

// checkConfig runs the checks of one ShardingConfig.
func (c *checker) checkConfig(ctx context.Context, config *v1alpha1.ShardingConfig) error {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(config.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(&config.Spec.Selector)})
	inner := checker{Session: c.Session, config: config, pods: pods.Items, finder: c.finder}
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
		served, _, _ := strings.Cut(c.config.Status.Served, "/")
		c.pass("the ShardingConfig serves its " + served + " shards")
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

// serving finds a webhook that spec.serving.ports leaves out. The status says all else that is wrong.
func (c *checker) serving(ctx context.Context) error {
	status := c.config.Status.Serving
	if status == nil {
		return nil
	}
	exposures, err := c.finder.Find(ctx, c.config.Namespace, c.pods...)
	for _, e := range exposures.Called() {
		if !e.ServingOnly && !slices.Contains(status.Ports, e.Port) {
			c.warn(fmt.Sprintf("the shards answer %s, each from a partial cache", e), fmt.Sprintf("add %d to spec.serving.ports", e.Port))
		}
	}
	return err
}
