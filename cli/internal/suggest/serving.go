package suggest

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
)

// addServing asks for a serving pod if the apiserver calls the operator.
func (d *Draft) addServing(ctx context.Context, p *previewer.Previewer) error {
	finder, pod := &serving.Finder{API: p, Cache: p}, corev1.Pod{ObjectMeta: d.Template.ObjectMeta, Spec: d.Template.Spec}
	exposures, err := finder.Find(ctx, d.Namespace, pod)
	if d.called = exposures.Called(); len(d.called) == 0 {
		return err
	}
	config := d.Config()
	if obstacle := serving.Obstacle(&config.Spec); obstacle != "" {
		return unshardable(fmt.Sprintf("each shard would answer %s from a partial cache, and it cannot have a serving pod. %s", d.called[0], obstacle))
	}
	d.unrelayed, err = finder.Unrelayed(ctx, &config.Spec, d.Namespace, pod)
	if len(d.unrelayed) > 0 {
		d.notes = append(d.notes, "Mind that "+d.unrelayed.EnvWarning()+". The last step prevents that.")
	}
	return err
}

func (d *Draft) serving() *v1alpha1.Serving {
	if len(d.called) == 0 {
		return nil
	}
	return &v1alpha1.Serving{Pods: new(int32(1)), Ports: d.called.Ports()}
}

func (d *Draft) replicas() int32 { return d.Shards + int32(min(len(d.called), 1)) }

// selectServing returns the commands that set the shard label, to a JSON value, in the selectors of the Services that need it.
func (d *Draft) selectServing(value string) (commands []string) {
	for _, e := range d.unrelayed {
		commands = append(commands, d.kubectl(`patch service/%s --type merge -p '{"spec":{"selector":{%q:%s}}}'`, e.Service, podspec.ShardLabel, value))
	}
	return slices.Compact(commands)
}
