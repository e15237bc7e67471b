//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const servingTenants = 8

const servingSetup = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {tls.crt: %[2]q, tls.key: %[3]q}}
---
{apiVersion: v1, kind: Service, metadata: {name: quirks}, spec: {selector: {app: quirks},
 ports: [{name: hooks, port: 443, targetPort: hooks}, {name: plain, port: 9000}, {name: metrics, port: 8080}]}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- {name: names.example.com, sideEffects: None, admissionReviewVersions: [v1],
   clientConfig: {caBundle: %[4]s, service: {namespace: %[1]s, name: quirks, path: /validate}},
   rules: [{apiGroups: [%[1]s.example.com], apiVersions: [v1], resources: [databases], operations: [CREATE]}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backups.%[1]s.example.com}
spec:
  group: %[1]s.example.com
  scope: Namespaced
  names: {kind: Backup, plural: backups}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: %[4]s, service: {namespace: %[1]s, name: quirks, path: /convert}}}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - {name: v1beta1, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

// serving is an operator whose webhooks answer from its cache, with a Database in each tenant.
type serving struct {
	*harness.Quirks
	t testing.TB
}

func newServing(t testing.TB, prefix string, replicas int) *serving {
	s := &serving{harness.New(t).NewQuirks(prefix), t}
	s.Meshed, s.Replicas = true, replicas
	// As an operator's pod should, it outlives its place in the Service.
	s.Container = `ports: [{name: hooks, containerPort: 9443}], lifecycle: {preStop: {sleep: {seconds: 3}}},
		readinessProbe: {httpGet: {scheme: HTTPS, port: hooks, path: /ready}, periodSeconds: 1, timeoutSeconds: 10}`
	s.AddDatabases(servingTenants, "replicas: 0")
	crt, key, err := cert.GenerateSelfSignedCertKey("quirks."+s.Namespace+".svc", nil, nil)
	require.NoError(t, err)
	s.Apply(s.Namespace, fmt.Sprintf(servingSetup, s.Namespace, crt, key, base64.StdEncoding.EncodeToString(crt)))
	return s
}

// configure applies the config.
func (s *serving) configure(more string) {
	s.Apply(s.Namespace, fmt.Sprintf(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: ShardingConfig, metadata: {name: quirks}, spec: {
		selector: {matchLabels: {app: quirks}}, leaderElection: {type: Lease, name: quirks}, resources: [{apiGroups: [%s], resources: [databases]},
		{apiGroups: [apps], resources: [statefulsets]}, {apiGroups: [""], resources: [configmaps, services]}], %s}}`, s.Group, more))
}

// await waits until Ready is true and Working has a reason.
func (s *serving) await(working string) (config v1alpha1.ShardingConfig) {
	s.t.Helper()
	s.Await("Ready, and Working to say "+working, func() error {
		err := s.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "quirks"}, &config)
		if status := config.Status; status.ObservedGeneration != config.Generation || !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) ||
			meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionWorking).Reason != working {
			return errors.Join(err, fmt.Errorf("%+v", status.Conditions))
		}
		return nil
	})
	return config
}

func (s *serving) settle() v1alpha1.ShardingConfig {
	s.t.Helper()
	s.await("Working")
	s.AwaitPods(s.Namespace, "app=quirks", s.Replicas)
	return s.await("Working")
}

// admit tries to use the i-th name again, and returns an error unless the webhook refuses that.
func (s *serving) admit(ctx context.Context, i int) error {
	database := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(s.Database(s.Namespace, s.Name(fmt.Sprint(i%servingTenants)), "")), database); err != nil {
		return err
	}
	if err := s.Client.Create(ctx, database, client.DryRunAll); err == nil || !strings.HasSuffix(err.Error(), fmt.Sprint("used in tenant-", i%servingTenants)) {
		return fmt.Errorf("%s: admission %d was answered with: %w", time.Now().Format(time.StampMilli), i, err)
	}
	return nil
}

// lookUp asks a port, on a new connection, where the i-th Database is.
func (s *serving) lookUp(host string, port, i int) (pod string, right bool) {
	plain := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 10 * time.Second}
	resp, err := plain.Get(fmt.Sprintf("http://%s/?name=%s", net.JoinHostPort(host, strconv.Itoa(port)), s.Name(fmt.Sprint(i%servingTenants))))
	require.NoError(s.t, err)
	defer func() { _ = resp.Body.Close() }()
	var namespace string
	_, _ = fmt.Fscan(resp.Body, &pod, &namespace) // A shard may know of none.
	return pod, namespace == fmt.Sprint("tenant-", i%servingTenants)
}

func (s *serving) service() *corev1.Service {
	var service corev1.Service
	require.NoError(s.t, s.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: "quirks"}, &service))
	return &service
}

func (s *serving) podsIn(shard string) []corev1.Pod {
	return s.Pods(s.Namespace, podspec.ShardLabel+"="+shard)
}

// answersAll asks each webhook 200 times.
func (s *serving) answersAll() {
	s.t.Helper()
	for i := range 200 {
		require.NoError(s.t, s.admit(s.t.Context(), i))
		backup := &unstructured.Unstructured{}
		backup.SetGroupVersionKind(schema.GroupVersionKind{Group: s.Group, Version: "v1beta1", Kind: "Backup"})
		backup.SetNamespace(s.Namespace)
		backup.SetName(s.Name(fmt.Sprint(i % servingTenants)))
		require.NoError(s.t, s.Client.Create(s.t.Context(), backup, client.DryRunAll))
		require.Equal(s.t, fmt.Sprint("tenant-", i%servingTenants), backup.Object["of"])
	}
}

func TestServingPodsAnswerForAllShards(t *testing.T) {
	t.Parallel()
	s := newServing(t, "serving", 4)
	service := s.service()
	s.configure("root: {shards: 3}")
	s.Run("serve")
	config := s.settle()
	first := s.podsIn("serving")[0].Name
	assert.Equal(t, &v1alpha1.ServingStatus{Ports: []int32{9443}, Ready: []string{first}}, config.Status.Serving)
	assert.Regexp(t, first+` +serving +serving`, cliRun(t, "status", "--namespace", s.Namespace))
	s.Settle(0)
	s.answersAll()
	for _, pod := range s.Pods(s.Namespace, "app=quirks") {
		assert.Contains(t, s.Logs(s.Namespace, pod.Name, "operator"), "probed", "a probe of a serving port stays in its pod")
	}

	var failures []error
	admissions := 0
	stop := repeat(t, 50*time.Millisecond, func(ctx context.Context, i int) {
		if err := s.admit(ctx, i); ctx.Err() == nil {
			failures, admissions = append(failures, err), admissions+1
		}
	})
	servingPods := []string{first}
	change := func(what string, do func()) {
		t.Log(time.Now().Format(time.StampMilli), what)
		do()
		servingPods = append(servingPods, s.settle().Status.Serving.Ready...)
	}
	change("a reshard", func() { s.configure("root: {shards: 2}, serving: {pods: 2}") })
	change("the loss of a shard's pod", func() { s.DeletePod(s.Namespace, s.podsIn("0")[0].Name) })
	change("the loss of a serving pod", func() { s.DeletePod(s.Namespace, first) })
	change("a rollout, with one serving pod", func() {
		_, err := s.Kubectl("patch", "--namespace", s.Namespace, "deployment/quirks", `--patch={"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":0}}}}`)
		require.NoError(t, err)
		s.configure(`root: {shards: 2}, serving: {ports: [9443, 9000]}, rollout: {shards: ["*"]}`)
		s.Run("serve", "--version=2")
	})
	stop()
	require.NoError(t, errors.Join(failures...))
	t.Logf("all %d admissions were answered rightly", admissions)

	metricsOf := sets.Set[string]{}
	for i := range 200 {
		_, right := s.lookUp(service.Spec.ClusterIP, 9000, i)
		require.True(t, right)
		pod, _ := s.lookUp(service.Spec.ClusterIP, 8080, i)
		metricsOf.Insert(pod)
	}
	assert.Len(t, metricsOf, s.Replicas, "a port that is not named is not passed on")
	assert.Equal(t, service.ResourceVersion, s.service().ResourceVersion)
	for _, resource := range []string{"databases", "statefulsets", "configmaps", "services"} {
		writes := s.Writes(s.Namespace, resource)
		assert.NotEmpty(t, writes)
		assert.False(t, slices.ContainsFunc(writes, func(r audit.Request) bool { return slices.Contains(servingPods, r.Pod) }), resource)
	}

	s.IPTables(s.Namespace, s.podsIn("serving")[0].Name, fmt.Sprintf("-A INPUT -p tcp --dport %d -j DROP", podspec.DefaultPorts.Relay()))
	s.await("ServingUnreachable")
}

// It is not parallel, since it stops the manager.
func TestAServingPodIsAddedToARunningConfigAndOutlivesTheManager(t *testing.T) {
	s := newServing(t, "adopt", 2)
	s.configure("root: {shards: 2}, serving: {pods: 0}")
	s.Run("serve")
	s.settle()
	s.configure("root: {shards: 2}")
	config := s.await("NoServingPod")
	assert.Contains(t, meta.FindStatusCondition(config.Status.Conditions, v1alpha1.ConditionWorking).Message, "Scale the operator up by 1.")
	s.Await("a wrong answer", func() error {
		if s.admit(t.Context(), rand.IntN(servingTenants)) == nil {
			return errors.New("it is right")
		}
		return nil
	})
	s.Replicas++
	s.Run("serve")
	s.settle()
	s.StopManager()
	s.answersAll()
}

func TestServingWithoutIPTablesGoesByTheLabel(t *testing.T) {
	t.Parallel()
	s := newServing(t, "by-label", 3)
	_, err := s.Kubectl("annotate", "namespace", s.Namespace, "openshift.io/sa.scc.uid-range=1000/1000")
	require.NoError(t, err)
	s.Run("serve")
	const advice = "add ctrlmesh.dev/shard: serving to the selector of the Service quirks"
	text, _ := cliTry("check", "--namespace", s.Namespace, "deployment/quirks") // Other checks may fail.
	assert.Contains(t, text, advice)
	s.configure("root: {shards: 2}")
	config := s.await("NotPassedOn")
	assert.Contains(t, meta.FindStatusCondition(config.Status.Conditions, v1alpha1.ConditionWorking).Message, advice)
	text, err = s.Kubectl("patch", "--namespace", s.Namespace, "shardingconfig/quirks", "--type=merge", `--patch={"spec":{"serving":{"pods":1}}}`, "--dry-run=server")
	require.NoError(t, err)
	assert.Contains(t, text, advice)

	service := s.service()
	s.Update(service, func() { service.Spec.Selector[podspec.ShardLabel] = "serving" })
	s.settle()
	s.Await("the Service to follow", func() error {
		for i := range 50 {
			if pod, right := s.lookUp(service.Spec.ClusterIP, 9000, i); !right {
				return errors.New(pod + " has answered")
			}
		}
		return nil
	})
}

// BenchmarkServingHop gives the time that a sidecar's passing on adds to a small request on an open connection, against a port of the
// serving pod that is not redirected. The two take turns, 2,000 times.
func BenchmarkServingHop(b *testing.B) {
	s := newServing(b, "hop", 2)
	s.configure("root: {shards: 1}, serving: {ports: [9443, 9000]}")
	s.Run("serve")
	s.settle()
	urls := []string{"http://" + net.JoinHostPort(s.podsIn("serving")[0].Status.PodIP, "8080"), "http://" + net.JoinHostPort(s.podsIn("0")[0].Status.PodIP, "9000")}
	var took [2][]time.Duration
	for i := range 4000 {
		start := time.Now()
		resp, err := http.Get(urls[i%2])
		require.NoError(b, err)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(b, errors.Join(err, resp.Body.Close()))
		took[i%2] = append(took[i%2], time.Since(start))
	}
	direct, passed := slices.Sorted(slices.Values(took[0]))[1000], slices.Sorted(slices.Values(took[1]))[1000]
	b.ReportMetric(float64(direct.Microseconds()), "direct-µs")
	b.ReportMetric(float64((passed - direct).Microseconds()), "added-µs")
}
