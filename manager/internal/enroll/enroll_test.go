package enroll

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

var env = testenv.New()

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

func TestLeavesTheUsersOwnMarkAlone(t *testing.T) {
	for _, own := range []map[string]string{nil, {podspec.Inject: "true"}, {podspec.Inject: "false"}} {
		for _, template := range []metav1.ObjectMeta{
			{Labels: map[string]string{podspec.Inject: "true"}},
			{Annotations: map[string]string{podspec.Inject: "true"}},
			{Annotations: map[string]string{podspec.Inject: "false"}},
		} {
			got := template.DeepCopy()
			reason, err := mark(&metav1.ObjectMeta{Annotations: own}, got)
			require.NoError(t, err)
			require.Empty(t, reason)
			require.Equal(t, &template, got)
		}
	}
}

func TestTemplateFollowsTheAnnotation(t *testing.T) {
	mgr, err := manager.New(env.Config(t), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)}})
	require.NoError(t, err)
	require.NoError(t, Setup(mgr))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(t.Context())) })
	t.Cleanup(running.Wait)
	user, err := client.New(env.Config(t), client.Options{})
	require.NoError(t, err)

	for kind, blank := range kinds {
		t.Run(kind, func(t *testing.T) {
			workload, _, _ := blank()
			require.NoError(t, yaml.Unmarshal([]byte(`{metadata: {name: a, namespace: `+env.Namespace(t)+`}, spec: {selector: {matchLabels: {app: a}},
				template: {metadata: {labels: {app: a}}, spec: {containers: [{name: app, image: app}]}}}}`), workload))
			require.NoError(t, user.Create(t.Context(), workload))
			patch := func(format string, args ...any) {
				require.NoError(t, user.Patch(t.Context(), workload, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
			}
			annotate := func(value string) { patch(`{"metadata": {"annotations": {%q: %s}}}`, podspec.Inject, value) }
			waitMarked := func(want bool) {
				require.EventuallyWithT(t, func(c *assert.CollectT) {
					live, own, template := blank()
					require.NoError(c, user.Get(t.Context(), client.ObjectKeyFromObject(workload), live))
					require.Equal(c, want, template.Annotations[podspec.Inject] == "true")
					require.Equal(c, want, metav1.HasAnnotation(*own, podspec.Enrolled))
				}, time.Minute, 20*time.Millisecond)
			}
			waitEvent := func(reason, text string) {
				require.EventuallyWithT(t, func(c *assert.CollectT) {
					var events corev1.EventList
					require.NoError(c, user.List(t.Context(), &events, client.InNamespace(workload.GetNamespace()), client.MatchingFields{"reason": reason}))
					require.Contains(c, fmt.Sprint(events.Items), text)
				}, time.Minute, 20*time.Millisecond)
			}

			annotate(`"Enabled"`)
			waitMarked(true)
			patch(`{"spec": {"template": {"metadata": {"annotations": null}}}}`)
			waitMarked(true)

			t.Log("a parent that keeps resetting the template wins, until the user asks again")
			patch(`{"spec": {"template": {"metadata": {"annotations": null}}}}`)
			waitEvent("TemplateKeepsBeingReset", "set it on the pod template")
			live, _, template := blank()
			require.NoError(t, user.Get(t.Context(), client.ObjectKeyFromObject(workload), live))
			require.Empty(t, template.Annotations)
			annotate(`null`)
			waitMarked(false)
			annotate(`"true"`)
			waitMarked(true)

			annotate(`"flase"`)
			waitEvent("InvalidAnnotation", "flase")
			waitMarked(true)

			for _, off := range []string{`"false"`, `null`} {
				annotate(`"true"`)
				waitMarked(true)
				annotate(off)
				waitMarked(false)
			}
		})
	}
}
