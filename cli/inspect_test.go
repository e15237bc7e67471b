package cli_test

import (
	"archive/zip"
	"encoding/base64"
	"fmt"
	"io/fs"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func (f *fixture) acknowledge(pod *corev1.Pod, ack ledger.Ack, report ledger.Report) {
	f.create(pod)
	encoded := ack.Encode()
	reported := report.Encode()
	lease := &coordinationv1.Lease{ObjectMeta: f.meta(ledger.AckLeaseName(string(pod.UID)))}
	lease.Labels, lease.Annotations = map[string]string{podspec.ManagedLabel: "ack"}, map[string]string{ledger.AckAnnotation: encoded, ledger.ReportAnnotation: reported}
	f.create(lease)
}

func TestStatus(t *testing.T) {
	f := newFixture(t)
	assert.Contains(t, f.run("status").errOut, "Nothing is meshed in the namespace")
	config, breaker := f.config("widget"), f.breaker("widget")
	f.create(config, breaker, f.breaker("unrelated"), f.meshedPod("new", "widget", ""))
	f.acknowledge(f.meshedPod("a", "widget", "0"), ledger.Ack{Config: "widget", Version: "v1", LeadingSince: time.Now()}, ledger.Report{})
	f.acknowledge(f.meshedPod("b", "widget", "0"), ledger.Ack{Config: "widget", Version: "v2"}, ledger.Report{Problem: "bad\x1b[2J\trules"})
	f.setStatus(breaker, `{"state":"Open","enforcing":"2/3","rules":[{"name":"all","state":"Open","refused":7}]}`)
	f.setStatus(config, `{"observedGeneration":1,"served":"1/2","unlistedWrites":["secrets"],
		"shards":[{"name":"0","slots":128,"pods":["a","b"],"leader":"a","revision":"r1"},{"name":"1","slots":128}],
		"conditions":[{"type":"Ready","status":"False","reason":"TooFewPods","message":"add one","lastTransitionTime":"2026-01-01T00:00:00Z"}]}`)

	text := f.ok(f.run("status"))
	for _, want := range []string{
		"not ready, 1/2 shards served", "Ready is False (TooFewPods): add one", "every shard may: secrets", "0 50.0% - 2 a r1",
		"a 0 leader v1 -", "b 0 standby v2 bad [2J rules", "new - waiting", "widget Open 2/3 rule all is Open, 7 refused", "unrelated",
	} {
		assert.Contains(t, text, want)
	}
	assert.NotContains(t, f.ok(f.run("status", "widget")), "unrelated")
	assert.Contains(t, f.ok(f.global("status", "-A")), f.namespace+"/widget")

	type pod struct{ Name, Role, SidecarVersion string }
	got := decode[struct{ Pods []pod }](f, f.run("status", "-o", "json"))
	assert.Equal(t, []pod{{"a", "leader", "v1"}, {"b", "standby", "v2"}, {"new", "waiting", ""}}, got.Pods)
}

func TestOwner(t *testing.T) {
	f := newFixture(t)
	f.fails(f.run("owner", "team"), "no ShardingConfig")
	f.fails(f.run("owner", "Team A"), "not a namespace's name")
	config := f.config("widget")
	f.create(config)
	assert.Contains(t, f.ok(f.run("owner", "team")), "has not laid out its shards yet")

	team, job := uint8(ownership.Slot("team")), uint8(ownership.Slot("job"))
	layout := &ownership.Layout{
		Resources: []ownership.Resource{
			{Resource: "configmaps"}, {Resource: "namespaces"}, {Resource: "secrets", Shared: []string{"team"}},
			{Group: "batch", Resource: "jobs", ByName: true}, {Resource: "nodes"}, {Resource: "jobs"},
		},
		Shards: []ownership.Shard{{Name: "big", Namespaces: []string{"acme-*"}}, {Name: "0", Slots: []uint8{job}}, {Name: "1", Slots: []uint8{team}}},
	}
	next := &ownership.Layout{Resources: layout.Resources, Shards: []ownership.Shard{layout.Shards[0], layout.Shards[1], {Name: "2", Slots: []uint8{team}}}}
	document, err := (&ledger.Ledger{
		Layouts: map[string]*ownership.Layout{"now": layout, "next": next},
		Configs: map[string]*ledger.Config{"widget": {Layout: "now", Next: "next"}},
	}).Encode()
	require.NoError(t, err)
	f.create(&corev1.ConfigMap{ObjectMeta: f.meta(ledger.ConfigMapName), Data: map[string]string{ledger.ConfigMapKey: document}})
	f.setStatus(config, `{"shards":[{"name":"0","leader":"zero"},{"name":"1","leader":"one"}]}`)

	text := f.ok(f.global("owner", "team"))
	assert.Contains(t, text, fmt.Sprintf(" configmaps 1 one slot %d, by namespace; moving to shard 2", team))
	assert.Contains(t, text, " namespaces 1 one")
	assert.Contains(t, text, " secrets - - a shared namespace")
	assert.Contains(t, text, " jobs.batch - - sharded by name")
	assert.NotContains(t, text, "nodes")
	assert.Contains(t, f.ok(f.run("owner", "team", "job")), " jobs.batch 0 zero")
	assert.Contains(t, f.ok(f.run("owner", "", "job")), " namespaces,nodes 0 zero")
	assert.Contains(t, f.ok(f.run("owner", "acme-eu")), " configmaps,namespaces,secrets,jobs.batch big - listed as acme-*")
}

func TestCheckWorkload(t *testing.T) {
	f := newFixture(t)
	plain, pod := f.deployment("plain"), f.meshedPod("plain-1", "plain", "")
	f.create(plain, pod, &coordinationv1.Lease{ObjectMeta: f.meta("its-lock"), Spec: coordinationv1.LeaseSpec{HolderIdentity: new("plain-1_abc")}})
	text := f.ok(f.run("check", "deploy/plain"))
	assert.Contains(t, text, "annotate deployment plain ctrlmesh.dev/inject=true")
	assert.Contains(t, text, "leaderElection: {type: Lease, name: its-lock")

	unfit := f.deployment("unfit")
	unfit.Spec.Template.Annotations = map[string]string{podspec.Inject: "true", podspec.Redirect: "sideways", podspec.ShardingConfig: "absent"}
	unfit.Spec.Template.Spec.HostNetwork = true
	unfit.Spec.Template.Spec.Containers[0].Args = []string{"--kubeconfig=/etc/config"}
	f.create(unfit)
	f.acknowledge(f.meshedPod("unfit-1", "unfit", ""), ledger.Ack{}, ledger.Report{Problem: "a client rejects the certificate"})
	r := f.run("check", "unfit")
	f.fails(r, "4 of")
	for _, want := range []string{"sideways", "switch hostNetwork off", "names a kubeconfig", "unfit-1: a client rejects", `ShardingConfig "absent"`} {
		assert.Contains(t, r.out, want)
	}

	f.fails(f.run("check", "pod/plain-1"), "write deployment/NAME")
	f.fails(f.run("check", "sts/plain"), "not found")
	r = f.run("check", "--as", "nobody")
	assert.Contains(t, f.ok(r), "warning manager not checked")
}

func TestCommandLine(t *testing.T) {
	f := newFixture(t)
	f.create(f.config("widget"), f.config("other"))
	f.fails(f.run("status", "-o", "yaml"), "write text or json")
	f.fails(f.run("rollout", "promot"), `unknown command "promot"`)
	f.fails(f.run("status", "widget", "-A"), "use -n instead of -A")
	f.fails(f.run("top", "--interval=0"), "at least 100ms")
	f.fails(f.run("top"), "Nothing is meshed")
	f.fails(f.run("certs", "rotate"), "is the mesh installed")
	assert.Contains(t, f.run("version").errOut, "not installed")
	assert.NotEmpty(t, decode[struct{ Client string }](f, execute(t.Context(), "ctrlmesh", "version", "--client", "-o", "json")).Client)

	assert.Contains(t, f.ok(execute(t.Context(), "/bin/kubectl-ctrlmesh", "status", "--help")), "kubectl ctrlmesh status [SHARDINGCONFIG]")
	assert.Contains(t, f.ok(execute(t.Context(), "ctrlmesh", "completion", "bash")), "__start_ctrlmesh")
	assert.Equal(t, "widget :4", f.ok(execute(t.Context(), "kubectl_complete-ctrlmesh", "--kubeconfig", f.kubeconfig, "-n", f.namespace, "rollout", "pause", "w")))
}

func TestReportHoldsNoSecret(t *testing.T) {
	f := newFixture(t)
	pod := f.meshedPod("a", "widget", "0")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}
	pod.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: "hunter2"}
	event := func(by, message string) *corev1.Event {
		return &corev1.Event{ObjectMeta: f.meta(by), InvolvedObject: corev1.ObjectReference{Namespace: f.namespace}, Source: corev1.EventSource{Component: by}, Message: message}
	}
	f.create(f.config("widget"), &corev1.Secret{ObjectMeta: f.meta("password"), StringData: map[string]string{"p": "hunter2"}},
		event("widget-operator", "hunter2"), event("ctrlmesh-manager", "the rollout has halted"))
	f.acknowledge(pod, ledger.Ack{Version: "v1.2.3"}, ledger.Report{})
	f.setStatus(pod, `{"containerStatuses":[{"name":"operator","lastState":{"terminated":{"exitCode":1,"message":"hunter2"}}}]}`)

	file := filepath.Join(t.TempDir(), "mesh.zip")
	f.ok(f.run("report", file))
	f.fails(f.run("report", file), "file exists")
	archive, err := zip.OpenReader(file)
	require.NoError(t, err)
	var all string
	for _, entry := range archive.File {
		text, err := fs.ReadFile(archive, entry.Name)
		require.NoError(t, err)
		all += entry.Name + "\n" + string(text)
	}
	for _, want := range []string{"ShardingConfig/widget.yaml", "v1.2.3", "the rollout has halted", "exitCode: 1", "Kubernetes v1."} {
		assert.Contains(t, all, want)
	}
	assert.NotContains(t, all, "hunter2")
	assert.NotContains(t, all, base64.StdEncoding.EncodeToString([]byte("hunter2")))
}
