package suggest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Breaker returns a breaker in Audit mode that watches the operator's deletes, and the restarts that nobody has asked for.
func (d *Draft) Breaker() *v1alpha1.CircuitBreaker {
	config := d.Config()
	breaker := &v1alpha1.CircuitBreaker{
		TypeMeta: metav1.TypeMeta{APIVersion: config.APIVersion, Kind: "CircuitBreaker"}, ObjectMeta: config.ObjectMeta,
		Spec: v1alpha1.CircuitBreakerSpec{Selector: d.Selector, Mode: v1alpha1.ModeAudit},
	}
	rule := func(name string, match v1alpha1.ResourceMatch, objects int) {
		match.Verbs = []v1alpha1.Verb{"delete"}
		breaker.Spec.Rules = append(breaker.Spec.Rules, v1alpha1.BreakerRule{
			Name: name, Action: v1alpha1.ActionTrip, Match: v1alpha1.Match{Resources: []v1alpha1.ResourceMatch{match}},
			Rate: &v1alpha1.Rate{Requests: int32(max(1, objects/10)), Interval: metav1.Duration{Duration: 10 * time.Minute}},
		})
	}
	for _, e := range d.entries {
		if e.deletable {
			rule(strings.TrimRight(fmt.Sprintf("%.63s", strings.ReplaceAll(e.name.String(), ".", "-")), "-"),
				v1alpha1.ResourceMatch{APIGroups: e.APIGroups, Resources: e.Resources}, len(e.objects))
		}
	}
	if len(breaker.Spec.Rules) == 0 {
		objects := 0
		for _, e := range d.entries {
			objects = max(objects, len(e.objects))
		}
		rule("deletes", v1alpha1.ResourceMatch{}, objects)
	}
	if d.ownsWorkloads() {
		breaker.Spec.Rules = slices.Insert(breaker.Spec.Rules, 0, v1alpha1.BreakerRule{
			Name: "restarts", Action: v1alpha1.ActionHold, Release: &v1alpha1.Release{Concurrent: 1},
			Match: v1alpha1.Match{Effects: []v1alpha1.Effect{v1alpha1.Effect(rules.Restart)}, Unprompted: true},
		})
	}
	return breaker
}

// Lines returns the config and the breaker as YAML, with the reasons as comments.
func (d *Draft) Lines() ([]string, error) {
	out := &document{}
	if d.sharded() {
		out.add("# A preview of this config found nothing that the operator would do differently.")
	}
	for _, note := range d.notes {
		out.add("# " + note)
	}
	d.addSteps(out)
	if d.sharded() {
		d.addConfig(out)
	}
	out.add("---", "# This refuses nothing. It counts deletes against a tenth of today's objects in 10 minutes; once that has seen a",
		"# busy day without a rule in the state WouldOpen, set mode: Enforce.")
	if d.ownsWorkloads() {
		out.add("# Restarts that answer no edit, as after an upgrade, will then go one owner at a time. `ctrlmesh hold list` shows them.")
	}
	encode(out, "", d.Breaker())
	if d.Filter != nil {
		out.add("---", fmt.Sprintf("# The operator lists %d of Helm's release Secrets, and did nothing differently without them.", d.hidden))
		encode(out, "", d.Filter)
	}
	return out.lines, out.err
}

func (d *Draft) addConfig(out *document) {
	config := d.Config()
	out.add("apiVersion: "+config.APIVersion, "kind: "+config.Kind)
	encode(out, "", map[string]map[string]string{"metadata": {"name": config.Name, "namespace": config.Namespace}})
	out.add("spec:", "  # The workload's own selector.")
	encode(out, "  ", map[string]metav1.LabelSelector{"selector": d.Selector})
	if d.lock.Kind == election.None {
		out.add("  # The copy took no lock. A shard then has one pod, and a Deployment needs the Recreate strategy.")
	} else {
		out.add("  # The lock that the copy took.")
	}
	encode(out, "  ", map[string]v1alpha1.LeaderElection{"leaderElection": config.Spec.LeaderElection})
	out.add("  resources:")
	for _, e := range d.entries {
		out.add("  # " + e.why)
		encode(out, "  ", []v1alpha1.ShardedResources{e.ShardedResources})
	}
	encode(out, "  ", map[string]v1alpha1.Root{"root": config.Spec.Root})
	if config.Spec.Serving != nil {
		out.add(fmt.Sprintf("  # A pod that sees everything answers %s. With 2, the loss of one fails no call.", d.called[0]))
		encode(out, "  ", map[string]*v1alpha1.Serving{"serving": config.Spec.Serving})
	}
}

// document is YAML with comments.
type document struct {
	lines []string
	err   error
}

func (d *document) add(lines ...string) { d.lines = append(d.lines, lines...) }

func encode[T any](d *document, indent string, value T) {
	text, err := yaml.Marshal(value)
	d.err = errors.Join(d.err, err)
	for line := range strings.Lines(string(text)) {
		d.add(indent + strings.TrimSuffix(line, "\n"))
	}
}
