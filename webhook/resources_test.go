package webhook_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// The apiserver is the judge: what it admits unmeshed it must admit meshed, in the same QoS class.
func testFitsResources(t *testing.T) {
	const (
		guaranteed = `{requests: {cpu: 200m, memory: 200Mi}, limits: {cpu: 200m, memory: 200Mi}}`
		burstable  = `{requests: {cpu: 150m, memory: 150Mi}, limits: {cpu: 200m, memory: 200Mi}}`
		none       = `{}`
	)
	for name, test := range map[string]struct{ limits, container, podLevel string }{
		"guaranteed":                {container: guaranteed},
		"burstable":                 {container: burstable},
		"best effort":               {container: none},
		"a maximum":                 {limits: `{type: Container, max: {cpu: 250m}}`, container: none},
		"a low maximum":             {limits: `{type: Container, max: {cpu: 5m, memory: 100Mi}}`, container: none},
		"a maximum, guaranteed":     {limits: `{type: Container, max: {cpu: 250m}}`, container: guaranteed},
		"a minimum":                 {limits: `{type: Container, min: {cpu: 150m, memory: 150Mi}}`, container: burstable},
		"a minimum, without limits": {limits: `{type: Container, min: {cpu: 150m, memory: 150Mi}}`, container: none},
		"a ratio":                   {limits: `{type: Container, maxLimitRequestRatio: {cpu: "1.5", memory: "1.4"}}`, container: burstable},
		"a ratio of storage": {limits: `{type: Container, maxLimitRequestRatio: {ephemeral-storage: "2"}}`,
			container: `{requests: {cpu: 10m}, limits: {ephemeral-storage: 1Gi}}`},
		"a ratio for the pod":        {limits: `{type: Pod, maxLimitRequestRatio: {cpu: "1.4", memory: "1.4"}}`, container: burstable},
		"a maximum for the pod":      {limits: `{type: Pod, max: {cpu: 250m, memory: 256Mi}}`, container: guaranteed},
		"a full maximum for the pod": {limits: `{type: Pod, max: {cpu: 200m, memory: 200Mi}}`, container: burstable},
		"pod-level, guaranteed":      {container: guaranteed, podLevel: guaranteed},
		"pod-level, burstable":       {container: burstable, podLevel: burstable},
		"pod-level only":             {container: none, podLevel: guaranteed},
		"pod-level and a minimum":    {limits: `{type: Container, min: {cpu: 150m}}`, container: guaranteed, podLevel: guaranteed},
		"pod-level and a maximum":    {limits: `{type: Pod, max: {cpu: 200m, memory: 256Mi}}`, container: guaranteed, podLevel: guaranteed},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			if test.limits != "" {
				u.mustCreate(`{apiVersion: v1, kind: LimitRange, spec: {limits: [` + test.limits + `]}}`)
				require.Eventually(t, func() bool {
					_, err := u.create(pod(`{}`, `, containers: [{name: app, image: app, resources: {requests: {cpu: 1m, ephemeral-storage: 1}, limits: {cpu: "64", ephemeral-storage: 1Gi}}}]`), client.DryRunAll)
					return err != nil
				}, patience, tick, "the LimitRange takes effect")
			}
			spec := `, containers: [{name: app, image: app, resources: ` + test.container + `}]`
			if test.podLevel != "" {
				spec += `, resources: ` + test.podLevel
			}
			plain, meshed := u.createPod(pod(`{}`, spec)), u.createPod(pod(marked, spec))
			require.Equal(t, podspec.ProxyContainer, meshed.Spec.InitContainers[1].Name)
			require.Equal(t, plain.Status.QOSClass, meshed.Status.QOSClass)
			// The cluster autoscaler evicts a pod whose emptyDirs are in memory.
			for _, volume := range meshed.Spec.Volumes {
				assert.True(t, volume.EmptyDir == nil || volume.EmptyDir.Medium == corev1.StorageMediumMemory, volume.Name)
			}
		})
	}
}

// This webhook is the only one, so a pod is refused once it has gone. Until then, none may be.
func testAnswersWhileStopping(t *testing.T, stop func()) {
	var clients sync.WaitGroup
	var admitted atomic.Int64
	for range 16 {
		u := newUser(t)
		clients.Go(func() {
			for {
				if _, err := u.create(pod(marked, ""), client.DryRunAll); err != nil {
					assert.True(t, strings.Contains(err.Error(), "failed calling webhook"), err)
					return
				}
				admitted.Add(1)
			}
		})
	}
	require.Eventually(t, func() bool { return admitted.Load() > 100 }, patience, tick)
	stop()
	clients.Wait()
}
