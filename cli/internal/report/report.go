// Package report is `ctrlmesh report`.
package report

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/version"
)

// logLines is how much of each container's log is taken.
const logLines = 5000

// archive goes on after an error, since a report is wanted most where things are broken. problems.txt lists them.
type archive struct {
	*session.Session
	files    map[string][]byte
	problems []error
}

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use: "report FILE", Short: "Write a zip archive for a bug report", Example: "  ctrlmesh report mesh.zip", Args: cobra.ExactArgs(1),
		Long: "Write a zip archive for a bug report: versions, the mesh's custom resources, ledgers, acknowledgements, events, the state of meshed pods,\n" +
			"and the last 5,000 lines that each of the mesh's own containers has logged. With -n it covers one namespace and the mesh's.\n" +
			"It reads no Secret, and leaves out pod specs and operators' logs, which may quote one. It does hold names of objects.",
		RunE: s.Connected(func(ctx context.Context, args []string) error {
			a := &archive{Session: s, files: map[string][]byte{}}
			a.collect(ctx)
			if err := a.write(args[0]); err != nil {
				return err
			}
			return s.Done("Wrote %d files to %s. %d things could not be read.", len(a.files), args[0], len(a.problems))
		}),
	}
}

func (a *archive) collect(ctx context.Context) {
	scope, home := a.Scope(!a.Explicit), a.MeshNamespace(ctx)
	server, err := a.SupportedKubernetes()
	a.add("versions.txt", fmt.Appendf(nil, "ctrlmesh %s\nKubernetes %s\n", version.String(), server), err)
	namespaces := map[string]bool{home: true}
	for _, kind := range []schema.GroupVersionKind{session.ConfigKind, session.BreakerKind, session.FaultKind, session.FilterKind} {
		for _, object := range a.addAll(ctx, kind, client.InNamespace(scope)) {
			namespaces[object.GetNamespace()] = true
		}
	}
	a.addAll(ctx, session.ConfigMapKind, client.InNamespace(scope), client.HasLabels{podspec.ManagedLabel})
	a.addAll(ctx, session.LeaseKind, client.InNamespace(scope), client.HasLabels{podspec.ManagedLabel})
	var managers corev1.PodList
	pods, err := a.MeshedPods(ctx, scope)
	a.note("pods", errors.Join(err, a.List(ctx, &managers, client.InNamespace(home), session.ManagerLabels)))
	for _, pod := range append(pods, managers.Items...) {
		namespaces[pod.Namespace] = true
		a.addPod(ctx, &pod, pod.Namespace == home)
	}
	for namespace := range namespaces {
		var events corev1.EventList
		err := a.List(ctx, &events, client.InNamespace(namespace))
		// An operator's own events may quote anything.
		events.Items = slices.DeleteFunc(events.Items, func(e corev1.Event) bool {
			by := cmp.Or(e.ReportingController, e.Source.Component)
			return !strings.HasPrefix(by, "ctrlmesh") && !slices.Contains(kubernetesOwn, by)
		})
		text, encodeErr := yaml.Marshal(events.Items)
		a.add(path.Join(namespace, "events.yaml"), text, errors.Join(err, encodeErr))
	}
}

var kubernetesOwn = []string{"kubelet", "default-scheduler", "deployment-controller", "replicaset-controller", "statefulset-controller"}

func (a *archive) addAll(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) []unstructured.Unstructured {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind)
	a.note(kind.Kind, a.List(ctx, &list, options...))
	for _, object := range list.Items {
		object.SetManagedFields(nil)
		text, err := yaml.Marshal(object.Object)
		a.add(path.Join(object.GetNamespace(), kind.Kind, object.GetName()+".yaml"), text, err)
	}
	return list.Items
}

func (a *archive) addPod(ctx context.Context, pod *corev1.Pod, isManager bool) {
	folder := path.Join(pod.Namespace, "Pod", pod.Name)
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, status := range statuses {
		own := isManager || status.Name == podspec.ProxyContainer || status.Name == podspec.InitContainer
		for name, state := range map[string]corev1.ContainerState{".log": status.State, ".previous.log": status.LastTerminationState} {
			if own && (state.Running != nil || state.Terminated != nil) {
				options := &corev1.PodLogOptions{Container: status.Name, TailLines: new(int64(logLines)), Previous: name != ".log"}
				text, err := a.Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
				a.add(path.Join(folder, status.Name+name), text, err)
			} else if !own && state.Terminated != nil {
				state.Terminated.Message = "" // It may be the end of the operator's log.
			}
		}
	}
	text, err := yaml.Marshal(corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID, Labels: pod.Labels}, Status: pod.Status})
	a.add(path.Join(folder, "status.yaml"), text, err)
}

func (a *archive) add(name string, text []byte, err error) {
	a.files[name] = text
	a.note(name, err)
}

func (a *archive) note(what string, err error) {
	if err != nil {
		a.problems = append(a.problems, fmt.Errorf("%s: %w", what, err))
		a.files["problems.txt"] = []byte(errors.Join(a.problems...).Error())
	}
}

// write replaces no file.
func (a *archive) write(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	zipped := zip.NewWriter(file)
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		entry, failure := zipped.Create(name)
		if failure == nil {
			_, failure = entry.Write(a.files[name])
		}
		err = cmp.Or(err, failure)
	}
	return errors.Join(err, zipped.Close(), file.Close())
}
