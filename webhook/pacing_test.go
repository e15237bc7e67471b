package webhook_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func testRefusesUnpacedChanges(t *testing.T) {
	u := newUser(t)
	patch := func(workload client.Object, text string) error {
		return u.Patch(t.Context(), workload, client.RawPatch(types.MergePatchType, []byte(text)))
	}
	newVersion := func(v string) string { return `{"spec":{"template":{"metadata":{"labels":{"version":"` + v + `"}}}}}` }
	for kind, tt := range map[string]struct{ paced, unpaced, setting string }{
		"Deployment":  {`{"strategy":{"rollingUpdate":{"maxUnavailable":0}}}`, `{"strategy":{"rollingUpdate":{"maxUnavailable":"10%"}}}`, "maxUnavailable to 0"},
		"StatefulSet": {`{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}`, `{"updateStrategy":{"type":"RollingUpdate"}}`, "{type: OnDelete}"},
	} {
		name := strings.ToLower(kind)
		workload := u.mustCreate(fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[2]s}}, template: {
			metadata: {labels: {app: %[2]s}, annotations: {ctrlmesh.dev/inject: "True"}}, spec: {containers: [{name: app, image: app}]}}}}`, kind, name))
		require.NoError(t, patch(workload, newVersion("1")), "without spec.rollout")
		u.mustCreate(shardingConfig(name, `, rollout: {shards: ["0"]}`))

		require.ErrorContains(t, patch(workload, newVersion("2")), tt.setting)
		require.NoError(t, patch(workload, `{"spec":{"replicas":3}}`))
		require.NoError(t, patch(workload, `{"spec":`+tt.paced+`}`))
		require.NoError(t, patch(workload, newVersion("2")))
		require.ErrorContains(t, patch(workload, `{"spec":`+tt.unpaced+`}`), tt.setting, "that would release what is held")
	}
}
