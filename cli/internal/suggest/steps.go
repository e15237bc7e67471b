package suggest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func (d *Draft) kubectl(format string, args ...any) string {
	return "kubectl -n " + d.Namespace + " " + fmt.Sprintf(format, args...)
}

func (d *Draft) workload() string { return strings.ToLower(d.Kind) + "/" + d.Name }

// setInject returns the commands that mesh or unmesh the pods, and wait until that is through.
func (d *Draft) setInject(value string) []string {
	strategy := ""
	if d.sharded() && d.lock.Kind == election.None && d.Kind == "Deployment" {
		strategy = `"strategy":{"type":"Recreate","rollingUpdate":null},` // A new pod starts only once the old one has gone.
	}
	const patch = `patch %s --type merge -p '{"spec":{%s"template":{"metadata":{"annotations":{%q:%s}}}}}'`
	commands := []string{d.kubectl(patch, d.workload(), strategy, podspec.Inject, value)}
	if !d.Rolls {
		return append(commands, d.kubectl("delete pods -l '%s'", metav1.FormatLabelSelector(&d.Selector)))
	}
	return append(commands, d.kubectl("rollout status %s", d.workload()))
}

// Steps are the commands that put the config in force, once it is in the file mesh.yaml. The pods are meshed before there are
// more of them, since without an election each unmeshed pod works on everything.
func (d *Draft) Steps() []string {
	if !d.sharded() {
		return slices.Concat([]string{d.kubectl("apply -f mesh.yaml")}, d.setInject(`"true"`),
			[]string{d.kubectl("wait --for condition=Ready circuitbreaker/%s --timeout 5m", d.Config().Name)})
	}
	return slices.Concat([]string{d.kubectl("apply -f mesh.yaml")}, d.setInject(`"true"`), []string{
		d.kubectl("scale %s --replicas %d", d.workload(), d.replicas()),
		d.kubectl("wait --for condition=Ready shardingconfig/%s --timeout 5m", d.Config().Name),
	}, d.selectServing(strconv.Quote(ownership.ServingShard)))
}

// stepsBack undo Steps. For the same reason, there are fewer pods before they are unsharded.
func (d *Draft) stepsBack() []string {
	if !d.sharded() {
		return slices.Concat([]string{d.kubectl("delete -f mesh.yaml")}, d.setInject("null"))
	}
	return slices.Concat(d.selectServing("null"), []string{d.kubectl("scale %s --replicas %d", d.workload(), d.Replicas), d.kubectl("delete -f mesh.yaml")},
		d.setInject("null"))
}

func (d *Draft) addSteps(out *document) {
	out.add("#", "# Save this as mesh.yaml, and run these in order:")
	for _, step := range d.Steps() {
		out.add("#   " + step)
	}
	if d.Owner != "" {
		out.add("# But "+d.Owner+" would undo the patch and the scaling. In their place:", "# "+d.OwnerAdvice+".")
	}
	out.add("# To go back:")
	for _, step := range d.stepsBack() {
		out.add("#   " + step)
	}
}
