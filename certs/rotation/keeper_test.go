package rotation

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/testr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	reviewv1 "k8s.io/api/admission/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

var env = testenv.New(testenv.WithExternalNames())

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

const patience, tick = time.Minute, 50 * time.Millisecond

// mesh is two Keepers behind one Service, and a webhook on pods that fails closed.
type mesh struct {
	t       *testing.T
	client  kubernetes.Interface
	options Options
	keepers [2]*Keeper
	// handshakes alternate between the Keepers.
	handshakes atomic.Int64
}

func newMesh(t *testing.T, options Options) *mesh {
	options.Namespace = env.Namespace(t)
	m := &mesh{t: t, client: env.Clientset(t), options: options}
	for i := range m.keepers {
		m.keepers[i] = NewKeeper(env.Clientset(t), options, testr.New(t))
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review reviewv1.AdmissionReview
		if assert.NoError(t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &reviewv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
			assert.NoError(t, json.NewEncoder(w).Encode(review))
		}
	}))
	// Every request then checks the certificate, where a kept connection would hide a bad one.
	server.Config.SetKeepAlivesEnabled(false)
	server.TLS = &tls.Config{SessionTicketsDisabled: true, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return m.keepers[m.handshakes.Add(1)%2].Certificate()
	}}
	server.StartTLS()
	t.Cleanup(server.Close)

	_, err := m.client.CoreV1().Services(options.Namespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: ServiceName},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "127.0.0.1"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	hook := admissionv1.MutatingWebhook{
		Name: "inject.ctrlmesh.dev", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{
			Namespace: options.Namespace, Name: ServiceName, Port: new(int32(netip.MustParseAddrPort(server.Listener.Addr().String()).Port())),
		}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}
	configurations := m.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err = configurations.Create(t.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: webhooks.InjectConfiguration}, Webhooks: []admissionv1.MutatingWebhook{hook},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, configurations.Delete(context.Background(), webhooks.InjectConfiguration, metav1.DeleteOptions{}))
	})
	return m
}

func (m *mesh) start() *mesh {
	var running sync.WaitGroup
	for _, keeper := range m.keepers {
		running.Go(func() { assert.NoError(m.t, keeper.Start(m.t.Context())) })
	}
	m.t.Cleanup(running.Wait)
	return m
}

func (m *mesh) admit() error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
	_, err := m.client.CoreV1().Pods(m.options.Namespace).Create(m.t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// waitAdmitting waits until both replicas are called, and answer.
func (m *mesh) waitAdmitting() {
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		before := m.handshakes.Load()
		require.NoError(t, m.admit())
		require.NoError(t, m.admit())
		require.GreaterOrEqual(t, m.handshakes.Load(), before+2)
	}, patience, tick)
}

// admitDuring fails the test if any request fails while during runs.
func (m *mesh) admitDuring(during func()) {
	m.waitAdmitting()
	before := m.handshakes.Load()
	ctx, stop := context.WithCancel(m.t.Context())
	var admitting sync.WaitGroup
	admitting.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			assert.NoError(m.t, m.admit())
		}
	})
	defer admitting.Wait()
	defer stop()
	during()
	require.Eventually(m.t, func() bool { return m.handshakes.Load() > before }, patience, tick)
	m.t.Logf("%d requests, each with a handshake", m.handshakes.Load()-before)
}

// waitNewCertificate waits until both replicas serve a certificate other than old, and returns it.
func (m *mesh) waitNewCertificate(old []byte) []byte {
	var served [2][]byte
	require.Eventually(m.t, func() bool {
		for i, keeper := range m.keepers {
			pair, err := keeper.Certificate()
			if err != nil {
				return false
			}
			served[i] = pair.Certificate[0]
		}
		return bytes.Equal(served[0], served[1]) && !bytes.Equal(served[0], old)
	}, patience, tick)
	return served[0]
}

func (m *mesh) setBundle(bundle []byte) {
	configurations := m.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		configuration, err := configurations.Get(m.t.Context(), webhooks.InjectConfiguration, metav1.GetOptions{})
		require.NoError(t, err)
		configuration.Webhooks[0].ClientConfig.CABundle = bundle
		_, err = configurations.Update(m.t.Context(), configuration, metav1.UpdateOptions{})
		require.NoError(t, err)
	}, patience, tick)
}

func (m *mesh) waitTrustedCAs(want int) {
	require.EventuallyWithT(m.t, func(t *assert.CollectT) {
		configuration, err := m.client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(m.t.Context(), webhooks.InjectConfiguration, metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, want, bytes.Count(configuration.Webhooks[0].ClientConfig.CABundle, []byte("BEGIN CERTIFICATE")))
	}, patience, tick)
}

// storeIdentity writes the Secret as another tool would, with a certificate that was made at the given time.
func (m *mesh) storeIdentity(made time.Time, lifetime time.Duration) (ca, der []byte) {
	id, err := newIdentity(m.options.dnsName(), made, lifetime)
	require.NoError(m.t, err)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: SecretName}, Data: map[string][]byte{"ca.crt": id.ca, "tls.crt": id.cert, "tls.key": id.key}}
	secrets := m.client.CoreV1().Secrets(m.options.Namespace)
	if _, err = secrets.Update(m.t.Context(), secret, metav1.UpdateOptions{}); err != nil {
		_, err = secrets.Create(m.t.Context(), secret, metav1.CreateOptions{})
	}
	require.NoError(m.t, err)
	pair, err := tls.X509KeyPair(id.cert, id.key)
	require.NoError(m.t, err)
	return id.ca, pair.Certificate[0]
}

var quick = Options{Settle: 2 * time.Second, Retire: 4 * time.Second}

func TestTenRotationsFailNoRequest(t *testing.T) {
	m := newMesh(t, quick).start()
	served := m.waitNewCertificate(nil)
	m.admitDuring(func() {
		for range 10 {
			token, err := Request(t.Context(), m.client, m.options.Namespace)
			require.NoError(t, err)
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				done, err := Done(t.Context(), m.client, m.options.Namespace, token)
				require.NoError(c, err)
				require.True(c, done)
			}, patience, tick)
			served = m.waitNewCertificate(served)
		}
		m.waitTrustedCAs(1)
	})
}

func TestRenewsBeforeExpiry(t *testing.T) {
	m := newMesh(t, quick)
	ca, old := m.storeIdentity(time.Now().AddDate(0, 0, -300), 365*24*time.Hour)
	m.setBundle(ca)
	m.start().waitNewCertificate(nil)
	m.admitDuring(func() {
		m.waitNewCertificate(old)
		m.waitTrustedCAs(1)
	})
}

func TestRecovers(t *testing.T) {
	m := newMesh(t, quick)
	_, served := m.storeIdentity(time.Now().Add(-48*time.Hour), time.Hour)
	t.Log("from an expired certificate")
	served = m.start().waitNewCertificate(served)

	t.Log("from a deleted Secret")
	m.admitDuring(func() {
		require.NoError(t, m.client.CoreV1().Secrets(m.options.Namespace).Delete(t.Context(), SecretName, metav1.DeleteOptions{}))
		m.waitNewCertificate(served)
	})

	t.Log("from a manifest that is applied again")
	m.setBundle(nil)
	m.waitTrustedCAs(1)
	m.waitAdmitting()
}

func TestExternalCertificates(t *testing.T) {
	m := newMesh(t, Options{External: true}).start()
	var served []byte
	for range 2 {
		ca, issued := m.storeIdentity(time.Now(), time.Hour)
		m.setBundle(ca)
		served = m.waitNewCertificate(served)
		require.Equal(t, issued, served)
		m.waitAdmitting()
	}
	_, err := Request(t.Context(), m.client, m.options.Namespace)
	require.ErrorContains(t, err, "cmctl renew")
}
