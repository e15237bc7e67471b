// Package pause is `ctrlmesh pause` and `ctrlmesh unpause`. They keep a CircuitBreaker with a Deny rule for each paused owner.
package pause

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

type command struct {
	*session.Session
	namespace, ownerLabel string
	timeout               time.Duration

	operator session.Workload
	object   session.Object
	owner    holds.Owner
	key      client.ObjectKey
}

// Commands returns both.
func Commands(s *session.Session) []*cobra.Command {
	c := &command{Session: s}
	pause := c.command("pause", "Refuse every write of an operator to one owner, and to all that it owns", c.pause)
	pause.Flags().StringVar(&c.ownerLabel, "owner-label", "",
		"A label that has the owner's name, for an operator that sets no owner references. It defaults to the spec.ownerLabel of the operator's breakers")
	return []*cobra.Command{pause, c.command("unpause", "Let an operator write to a paused owner again", c.unpause)}
}

func (c *command) command(name, short string, run func(context.Context) error) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " OPERATOR KIND/NAME", Short: short, Args: cobra.ExactArgs(2), ValidArgsFunction: c.Complete(session.DeploymentKind),
		Example: "  ctrlmesh " + name + " -n cnpg-system deployment/cnpg-controller-manager cluster/orders --object-namespace shop",
		RunE: c.Connected(func(ctx context.Context, args []string) (err error) {
			if c.operator, err = c.Workload(ctx, args[0]); err != nil {
				return err
			}
			if c.operator.Selector == nil {
				return fmt.Errorf("the %s has no selector: write a CircuitBreaker with `owners` for its pods", c.operator)
			}
			if c.object, err = c.FindObject(args[1], c.namespace); err != nil {
				return err
			}
			c.owner = holds.Owner{Kind: schema.GroupKind{Group: c.object.Group, Kind: c.object.Kind}.String(), Namespace: c.object.Namespace, Name: c.object.ObjectKey.Name}
			c.key = client.ObjectKey{Namespace: c.Namespace, Name: shortened(c.operator.Object.GetName(), 240) + "-pauses"}
			return run(ctx)
		}),
	}
	cmd.Flags().StringVar(&c.namespace, "object-namespace", "", "The owner's namespace")
	session.AddTimeout(cmd, &c.timeout, time.Minute)
	return cmd
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func shortened(text string, length int) string {
	text = notInName.ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(text[:min(len(text), length)], "-")
}

func (c *command) rule() v1alpha1.BreakerRule {
	writes := v1alpha1.ResourceMatch{Verbs: []v1alpha1.Verb{"create", "update", "patch", "delete"}}
	channels := v1alpha1.ResourceMatch{APIGroups: []string{""}, Resources: []string{"pods/exec", "pods/attach"}} // Over WebSocket, these are a get.
	if c.owner.Namespace != "" {
		writes.Namespaces = []v1alpha1.NamespacePattern{v1alpha1.NamespacePattern(c.owner.Namespace)}
		channels.Namespaces = writes.Namespaces
	}
	sum := sha256.Sum256([]byte(c.owner.String()))
	return v1alpha1.BreakerRule{
		Name: fmt.Sprintf("%s-%x", shortened("paused-"+c.owner.Namespace+"-"+c.owner.Name, 54), sum[:4]), Action: v1alpha1.ActionDeny,
		Match: v1alpha1.Match{
			Resources: []v1alpha1.ResourceMatch{writes, channels}, Owners: []v1alpha1.OwnerMatch{{Kinds: []string{c.owner.Kind}, Names: []string{c.owner.Name}}},
		},
	}
}

func (c *command) isRule(rule v1alpha1.BreakerRule) bool { return rule.Name == c.rule().Name }

func (c *command) pause(ctx context.Context) error {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(apiresources.KindOf(c.object.APIResource))
	if err := c.Get(ctx, c.object.ObjectKey, object); err != nil {
		return fmt.Errorf("%s: %w; its namespace goes in --object-namespace", c.owner, err)
	}
	if len(object.OwnerReferences) > 0 {
		above := cmp.Or(metav1.GetControllerOf(object), &object.OwnerReferences[0])
		return fmt.Errorf("%s belongs to %s/%s, and only an object that has no owner can be paused", c.owner, above.Kind, above.Name)
	}
	var breakers v1alpha1.CircuitBreakerList
	if err := c.List(ctx, &breakers, client.InNamespace(c.Namespace)); err != nil {
		return err
	}
	for _, other := range breakers.Items {
		if session.Selects(&other.Spec.Selector, c.operator.Template.Labels) {
			c.ownerLabel = cmp.Or(c.ownerLabel, other.Spec.OwnerLabel)
		}
	}
	breaker, err := c.edit(ctx, func(spec *v1alpha1.CircuitBreakerSpec) {
		spec.Selector, spec.Mode, spec.OwnerLabel = *c.operator.Selector, v1alpha1.ModeEnforce, c.ownerLabel
		spec.Rules = append(slices.DeleteFunc(spec.Rules, c.isRule), c.rule())
	})
	if err == nil {
		err = session.Await(ctx, c.timeout, func() (string, error) { return c.unenforced(ctx, breaker) })
	}
	if err != nil {
		return err
	}
	return c.Done("%s is paused: the %s can change neither it nor what it owns. Failover and deletion wait too.", c.owner, c.operator)
}

// unenforced says why the pause does not hold yet, or "".
func (c *command) unenforced(ctx context.Context, breaker *v1alpha1.CircuitBreaker) (string, error) {
	const stored = "the pause is stored, and not in force: "
	pods, err := c.Clientset.CoreV1().Pods(c.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(c.operator.Selector)})
	if err = cmp.Or(err, c.Get(ctx, c.key, breaker)); err != nil {
		return "", err
	}
	for _, pod := range pods.Items {
		if meshpod.Sidecar(&pod) == nil && pod.Status.Phase == corev1.PodRunning {
			return "", fmt.Errorf(stored+"pod %s is not meshed. Run `ctrlmesh check`", pod.Name)
		}
	}
	switch ready := meta.FindStatusCondition(breaker.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil || ready.ObservedGeneration != breaker.Generation:
		return stored + "the manager has not seen it. Run `ctrlmesh check`", nil
	case ready.Status != metav1.ConditionTrue:
		return stored + ready.Message, nil
	}
	return "", nil
}

func (c *command) unpause(ctx context.Context) error {
	paused := false
	_, err := c.edit(ctx, func(spec *v1alpha1.CircuitBreakerSpec) {
		paused = slices.ContainsFunc(spec.Rules, c.isRule)
		spec.Rules = slices.DeleteFunc(spec.Rules, c.isRule)
	})
	if err == nil && !paused {
		err = fmt.Errorf("%s is not paused for the %s: see `kubectl get circuitbreaker -n %s %s -o yaml`", c.owner, c.operator, c.key.Namespace, c.key.Name)
	}
	if err != nil {
		return err
	}
	return c.Done("%s is no longer paused.", c.owner)
}

// edit changes the operator's breaker of pauses, which exists for as long as it has a rule.
func (c *command) edit(ctx context.Context, change func(*v1alpha1.CircuitBreakerSpec)) (breaker *v1alpha1.CircuitBreaker, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultBackoff, raced, func() error {
		breaker = &v1alpha1.CircuitBreaker{ObjectMeta: metav1.ObjectMeta{Namespace: c.key.Namespace, Name: c.key.Name}}
		if err := c.Get(ctx, c.key, breaker); client.IgnoreNotFound(err) != nil {
			return err
		}
		change(&breaker.Spec)
		switch exists := breaker.ResourceVersion != ""; {
		case len(breaker.Spec.Rules) > 0 && exists:
			return c.Update(ctx, breaker)
		case len(breaker.Spec.Rules) > 0:
			return c.Create(ctx, breaker)
		case exists:
			return c.Delete(ctx, breaker, client.Preconditions{ResourceVersion: &breaker.ResourceVersion})
		}
		return nil
	})
	return breaker, err
}
