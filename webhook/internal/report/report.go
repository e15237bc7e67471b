// Package report puts what admission has to say where a user will look: on the workload.
package report

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// The reasons of Events.
const (
	Refused = "InjectionRefused"
	Warning = "InjectionWarning"
)

// maxNoteBytes is the Events API's limit.
const maxNoteBytes = 1024

// Reporter records Warning Events, except for dry runs.
type Reporter struct {
	Reader   client.Reader
	Recorder events.EventRecorder
}

// OnWorkload reports on the controller of a pod, or on the Deployment behind it. A pod without a
// controller needs no Event, since whoever creates it sees the answer.
func (r Reporter) OnWorkload(ctx context.Context, req admission.Request, pod metav1.Object, reason string, notes ...string) {
	owner := metav1.GetControllerOf(pod)
	if owner == nil || len(notes) == 0 {
		return
	}
	if owner.APIVersion == "apps/v1" && owner.Kind == "ReplicaSet" {
		replicaSet := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: owner.APIVersion, Kind: owner.Kind}}
		// If it cannot be read, the ReplicaSet itself is the next best place.
		if r.Reader.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: owner.Name}, replicaSet) == nil {
			if deployment := metav1.GetControllerOf(replicaSet); deployment != nil {
				owner = deployment
			}
		}
	}
	r.On(req, &corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: req.Namespace, Name: owner.Name, UID: owner.UID}, reason, notes...)
}

// On reports on the given object.
func (r Reporter) On(req admission.Request, object *corev1.ObjectReference, reason string, notes ...string) {
	if len(notes) == 0 || (req.DryRun != nil && *req.DryRun) {
		return
	}
	note := strings.Join(notes, "; ")
	note = strings.ToValidUTF8(note[:min(len(note), maxNoteBytes)], "")
	r.Recorder.Eventf(object, nil, corev1.EventTypeWarning, reason, "Inject", "%s", note)
}
