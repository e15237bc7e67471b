package previewer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func changed(name string, pathsAndValues ...string) preview.Finding {
	f := preview.Finding{Action: preview.Change, Object: preview.Object{Resource: "deployments.apps", Namespace: "a", Name: name}}
	for i := 0; i < len(pathsAndValues); i += 2 {
		f.Fields = append(f.Fields, preview.Field{Path: pathsAndValues[i], New: pathsAndValues[i+1], Digest: preview.Mask(pathsAndValues[i+1], "control")})
	}
	return f
}

func copyThatDid(pod, shard string, findings ...preview.Finding) *Copy {
	return &Copy{Pod: pod, Shard: shard, Report: preview.Report{Findings: findings}}
}

func TestWhatTheControlDoesAnywayIsLeftOut(t *testing.T) {
	control := copyThatDid("control", "", changed("x", "status.nonce", "1", "spec.by", "control", "spec.at", "2026-01-01T00:00:01Z", "spec.replicas", "2"))
	candidate := copyThatDid("changed", "", changed("x", "status.nonce", "2", "spec.by", "control", "spec.at", "2026-01-01T00:00:09Z", "spec.replicas", "0"), changed("y", "status.nonce", "3"))
	require.Equal(t, []string{"Change x spec.replicas", "Change y status.nonce"}, brief(compare([]*Copy{control}, []*Copy{candidate}, nil)))
}

func compare(controls, candidates []*Copy, layout *ownership.Layout) *Result {
	result := &Result{}
	result.addDifferences(controls, candidates, layout, anyAction)
	result.finish(apiresources.Catalog{{Group: "apps", Resource: "deployments"}: {Name: "deployments", Kind: "Deployment"}})
	return result
}

func brief(result *Result) (lines []string) {
	for _, f := range result.Findings {
		line := string(f.Action) + " " + f.Name
		for _, field := range f.Fields {
			line += " " + field.Path
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func created(name string, pathsAndValues ...string) preview.Finding {
	f := changed(name, pathsAndValues...)
	f.Action = preview.Create
	return f
}

func TestWhatDiffersBetweenTheControlsIsComparedByShape(t *testing.T) {
	did := func(random string, more ...preview.Finding) *Copy {
		return copyThatDid("pod", "", append(more, created("job-"+random), changed("x", "data.key", random, "data.keys."+random, "v", "spec.size", "1"))...)
	}
	controls := []*Copy{did("a"), did("b")}
	require.Empty(t, compare(controls, []*Copy{did("c")}, nil).Findings)
	require.Len(t, compare(controls, []*Copy{did("c", created("another"))}, nil).Findings, 1, "there is one more than a control makes")

	missing := func(candidate *Copy, byField bool) []string {
		result := &Result{}
		result.addMissing(controls, []*Copy{candidate}, nil, byField)
		return brief(result)
	}
	require.Empty(t, missing(did("c"), true))
	require.Equal(t, []string{"Missing *"}, missing(copyThatDid("pod", ""), false))
	require.Equal(t, []string{"Missing x spec.size"}, missing(copyThatDid("pod", "", created("job-c"), changed("x", "data.key", "c", "spec.size", "2")), true))
}

func TestASampleHasEveryKindInEveryShard(t *testing.T) {
	objects := map[string]map[string]int{"things": {}, "rare": {"big": 1}}
	for i := range 100 {
		objects["things"][fmt.Sprint("team-", i)] = 50
	}
	objects["things"]["big"], objects["things"]["dedicated"] = 200, 300
	layout := &ownership.Layout{Resources: []ownership.Resource{{Resource: "things"}}, Shards: []ownership.Shard{
		{Name: "own", Namespaces: []string{"dedicated"}}, {Name: "0", Namespaces: []string{"*"}},
	}}
	picked := sample(objects, layout)
	require.Subset(t, picked, []string{"big", "dedicated"})
	require.Less(t, len(picked), 15)
	require.Nil(t, sample(map[string]map[string]int{"things": {"a": 10}}, nil))
}

func TestTwoShardsThatWriteOneObjectAreReportedEvenIfTheControlWritesIt(t *testing.T) {
	heartbeat := changed("x", "status.at", "1")
	compare := func(layout *ownership.Layout) []Finding {
		return compare([]*Copy{copyThatDid("pod-c", "", heartbeat)}, []*Copy{copyThatDid("pod-a", "0", heartbeat), copyThatDid("pod-b", "1", heartbeat)}, layout).Findings
	}
	require.Equal(t, []Finding{{Finding: preview.Finding{Action: Contend, Object: heartbeat.Object, Message: "by shards 0, 1"}}}, compare(&ownership.Layout{}))
	require.Empty(t, compare(&ownership.Layout{Resources: []ownership.Resource{{Group: "apps", Resource: "deployments", Shared: []string{"a"}}}}))
}

func TestLikeChangesAreGroupedAndDeletesComeFirst(t *testing.T) {
	deleted := changed("z")
	deleted.Action = preview.Delete
	x, y := changed("x", "spec.template.a", "1"), changed("y", "spec.template.a", "1")
	x.Effects, x.Pods, y.Effects, y.Pods = []rules.Effect{rules.Restart}, 3, []rules.Effect{rules.Restart}, 2
	result := compare([]*Copy{{}}, []*Copy{copyThatDid("pod-p", "", x, y, deleted)}, nil)
	require.Equal(t, "Restarts 2 Deployments, 5 pods; deletes 1 Deployment.", result.Summary)
	lines := result.Lines(apiresources.Catalog{{Group: "apps", Resource: "deployments"}: {Name: "deployments", Kind: "Deployment"}})
	require.Equal(t, `1 Deployment would be deleted
  a/z

2 Deployments would be changed: the same change. This would restart their pods
  a/x, a/y
    spec.template.a
    + 1
`, strings.Join(lines, "\n"))
}

func TestReferences(t *testing.T) {
	var object unstructured.Unstructured
	require.NoError(t, yaml.Unmarshal([]byte(`{metadata: {namespace: a, ownerReferences: [{kind: Parent, name: p}], annotations: {example.com/cluster-issuer: ca}},
spec: {refs: [{kind: Secret, name: s, namespace: b}], storageClassName: fast, name: other}}`), &object.Object))
	require.ElementsMatch(t, []reference{{"Parent", "a", "p"}, {"ClusterIssuer", "", "ca"}, {"Secret", "b", "s"}, {"StorageClass", "", "fast"}},
		referencesOf(&object, []string{"ClusterIssuer", "StorageClass"}))
}

func TestACopyBelongsToNothingAndKeepsNothing(t *testing.T) {
	var template corev1.PodTemplateSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(`{metadata: {labels: {app: op}}, spec: {hostNetwork: true, priorityClassName: high,
volumes: [{name: host, hostPath: {path: /}}, {name: disk, persistentVolumeClaim: {claimName: c}}, {name: config, configMap: {name: c}}],
containers: [{name: c, ports: [{containerPort: 1, hostPort: 1}], env: [{name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}]}]}}`), &template))
	pod, err := copyPod(Operator{Template: &template, Claims: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}}}}, "ops", "run", "control", preview.Spec{}, time.Minute)
	require.NoError(t, err)
	require.Equal(t, map[string]string{preview.Label: "run"}, pod.Labels)
	empty := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	require.Equal(t, []corev1.Volume{{Name: "host", VolumeSource: empty}, {Name: "disk", VolumeSource: empty}, template.Spec.Volumes[2], {Name: "data", VolumeSource: empty}}, pod.Spec.Volumes)
	require.EqualValues(t, 60, *pod.Spec.ActiveDeadlineSeconds)
	require.False(t, pod.Spec.HostNetwork)
	require.Empty(t, pod.Spec.PriorityClassName)
	require.Zero(t, pod.Spec.Containers[0].Ports[0].HostPort)
	require.Equal(t, []corev1.EnvVar{{Name: "APP", Value: "op"}}, pod.Spec.Containers[0].Env)
}
