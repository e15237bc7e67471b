package proxy_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

// failSecrets has the apiserver answer the create of a Secret with the status that its name begins with. For any other
// name the call to the webhook fails.
func (m *mesh) failSecrets() {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		assert.NoError(m.t, json.NewDecoder(r.Body).Decode(&review))
		if code, err := strconv.Atoi(review.Request.Name[:3]); err == nil {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Result: &metav1.Status{Code: int32(code)}}
			assert.NoError(m.t, json.NewEncoder(w).Encode(&review))
		}
	}))
	m.t.Cleanup(server.Close)
	_, err := m.admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(m.t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: m.ns},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "fail.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: m.ns}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"secrets"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(m.t, err)
	await(m.t, "the webhook", func() bool {
		_, err := m.admin.CoreV1().Secrets(m.ns).Create(m.t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})
}

func TestAWriteThatGotA5xxMayStillLand(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	m.failSecrets()
	for name, want := range map[string]struct {
		code     int
		draining bool
	}{
		"500": {500, true}, "502": {502, true}, "503": {503, true}, "504": {504, true}, "422": {422, false}, "webhook-down": {500, false},
	} {
		entry := m.granted(layoutOf(1, noLock, secretsByName), "0")
		p := m.startPod(entry)
		code, body := p.createSecret(name)
		require.Equal(t, want.code, code, body)
		entry.Grant = nil
		assert.Equal(t, want.draining, p.reassign(entry).Draining, name)
	}
}

func TestRestartedProxyWithLeasesInAnEtcdOfTheirOwn(t *testing.T) {
	t.Parallel()
	split := testenv.New(testenv.WithLeaseEtcd())
	t.Cleanup(func() { assert.NoError(t, split.Stop()) })
	m := newMeshOn(t, split)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	list := func() string {
		secrets, err := p.client.CoreV1().Secrets(m.ns).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		return secrets.ResourceVersion
	}
	watch := func(version string) string {
		_, body := p.do(http.MethodGet, m.secretsPath()+"?watch=1&timeoutSeconds=1&resourceVersion="+version, "")
		return body
	}
	before := list()
	p.stop()
	// Leases are renewed all the time, so their etcd counts far ahead of the other.
	for lease, limit := p.lease(), 10*len(before)+1000; limit > 0; limit-- {
		lease.Spec.LeaseTransitions = new(int32(limit))
		var err error
		lease, err = m.admin.CoordinationV1().Leases(m.ns).Update(t.Context(), lease, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	p.start()
	assert.Contains(t, watch(before), expired)
	assert.Empty(t, watch(list()))
}

func TestATripIsBlamedOnThePodAndNotOnItsName(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	first, successor := m.startPod(ledger.Pod{}), m.newPod(ledger.Pod{})
	successor.opts.Pod.PodName = first.opts.Pod.PodName
	list := []rules.BreakerRule{{Name: "creates", Action: rules.Trip, Match: calls("secrets", "create"), Rate: perHour(1), Shared: true}}
	m.guard(list, first)
	require.Equal(t, 1, first.creates(2))
	first.awaitAck("the trip", func(ack answer) bool { return len(ack.Traffic.Tripped) > 0 })

	successor.start()
	successor.awaitReady()
	m.guard(list, first, successor)
	require.Zero(t, successor.creates(1))
	ack := successor.awaitAck("the refusal", func(ack answer) bool { return strings.Contains(fmt.Sprint(ack.Traffic.Sources), "creates") })
	assert.Empty(t, ack.Traffic.Tripped)
}

// The link keeps the connection open and passes nothing on, as a load balancer does that has lost the apiserver.
func TestASilentWatchEndsAfterItsTimeout(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	resp := p.open(http.MethodGet, m.secretsPath()+"?watch=1&timeoutSeconds=2", "")
	p.link.set(func() { p.link.holdAfter = 1 })
	defer p.link.set(func() { p.link.holdAfter = 0 })
	assert.Empty(t, readAll(t, resp))
}
