package previewer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestTheContainerThatStoppedFirstIsBlamed(t *testing.T) {
	const sidecar, operator = podspec.ProxyContainer, "operator"
	running := corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	noImage := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}
	ended := func(code int32) corev1.ContainerStatus {
		return corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}}
	}
	for name, tt := range map[string]struct {
		sidecar, operator corev1.ContainerStatus
		blamed, problem   string
	}{
		"both run":                              {running, running, "", "^$"},
		"the operator has no image":             {running, noImage, operator, "cannot start"},
		"the operator ended":                    {running, ended(0), operator, "has stopped"},
		"the sidecar was stopped after it":      {ended(0), ended(2), operator, "has stopped.*code 2"},
		"the sidecar was stopped alone":         {ended(0), running, sidecar, "lost its sidecar"},
		"the operator ended for lack of it":     {ended(137), ended(1), sidecar, "lost its sidecar"},
		"the sidecar is back without its state": {corev1.ContainerStatus{RestartCount: 1}, ended(1), sidecar, "lost its sidecar"},
	} {
		setUp := ended(0)
		setUp.Name, tt.sidecar.Name, tt.operator.Name = "set-up", sidecar, operator
		blamed, problem := whyStopped(&corev1.Pod{
			Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Name: setUp.Name}, {Name: sidecar}}},
			Status: corev1.PodStatus{
				InitContainerStatuses: []corev1.ContainerStatus{setUp, tt.sidecar}, ContainerStatuses: []corev1.ContainerStatus{tt.operator},
			},
		})
		assert.Equal(t, tt.blamed, blamed, name)
		assert.Regexp(t, tt.problem, problem, name)
	}
}
