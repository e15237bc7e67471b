package proxy_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestEachObjectHasItsOwnBudget(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	for action, refusal := range map[rules.Action]int{rules.Throttle: http.StatusTooManyRequests, rules.Trip: http.StatusForbidden} {
		name := strings.ToLower(string(action))
		looping, calm := m.addSecret(name+"-looping"), m.addSecret(name+"-calm")
		m.guard([]rules.BreakerRule{{Name: name, Action: action, Match: calls("secrets", "patch"), Rate: perHour(2), PerObject: true}}, p)
		var codes []int
		for _, secret := range []*corev1.Secret{looping, looping, looping, calm, looping, calm} {
			resp := p.open(http.MethodPatch, p.secretsPath()+"/"+secret.Name, "{}", "Content-Type", mergePatch)
			codes = append(codes, resp.StatusCode)
			assert.Empty(t, resp.Header.Get("Retry-After"), "client-go would keep its worker waiting")
		}
		assert.Equal(t, []int{http.StatusOK, http.StatusOK, refusal, http.StatusOK, refusal, http.StatusOK}, codes, action)
	}
}

func TestATapShowsChangedFieldsButNoSecretsValue(t *testing.T) {
	t.Parallel()
	for _, format := range []string{protobuf, "application/json"} {
		m, ctx := newMesh(t), t.Context()
		p := m.startPod(ledger.Pod{})
		resp, err := http.Get("http://" + p.proxy.LocalAddr() + journal.TapPath + journal.Filter{Diff: true}.Query())
		require.NoError(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
		entries := json.NewDecoder(resp.Body)
		tapped := func() (e journal.Entry) {
			require.NoError(t, entries.Decode(&e))
			return e
		}

		core := p.clientFor(format).CoreV1()
		settings, err := core.ConfigMaps(m.ns).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}, Data: map[string]string{"size": "1"}},
			metav1.CreateOptions{})
		require.NoError(t, err)
		assert.Equal(t, "settings", tapped().Name)
		settings.Data["size"] = "2"
		settings, err = core.ConfigMaps(m.ns).Update(ctx, settings, metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.Equal(t, []journal.Field{{Path: "data.size", Old: `"1"`, New: `"2"`}}, tapped().Fields)
		_, err = core.ConfigMaps(m.ns).Update(ctx, settings, metav1.UpdateOptions{})
		require.NoError(t, err)
		assert.True(t, tapped().Unchanged)

		secret := m.addSecret("login")
		secret.Data = map[string][]byte{"password": []byte("opensesame")}
		_, err = core.Secrets(m.ns).Update(ctx, secret, metav1.UpdateOptions{})
		require.NoError(t, err)
		shown := fmt.Sprint(tapped().Fields)
		assert.Contains(t, shown, "data.password")
		_, kept := p.page(p.proxy.LocalAddr(), journal.RecentPath)
		assert.Contains(t, kept, "login")
		for _, value := range []string{"opensesame", base64.StdEncoding.EncodeToString(secret.Data["password"])} {
			assert.NotContains(t, shown+kept, value)
		}
	}
}
