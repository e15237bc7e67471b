package recorder_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/recorder"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// world is a journal before a stand-in for the apiserver, so that minutes of writes take no time. The real one is in proxy/journal_test.go.
type world struct {
	*recorder.Recorder
	pod     *observetest.Pod
	source  objects.Source
	stored  map[string]thing
	watches map[string]*observetest.Watch
	version int
	reads   int
}

type thing struct {
	Metadata metav1.ObjectMeta          `json:"metadata"`
	Spec     map[string]json.RawMessage `json:"spec"`
	Status   map[string]json.RawMessage `json:"status"`
}

const (
	databases = "/apis/example.com/v1/namespaces/shop/databases/"
	sets      = "/apis/apps/v1/namespaces/shop/statefulsets/"
	secrets   = "/api/v1/namespaces/shop/secrets/"
	pods      = "/api/v1/namespaces/shop/pods/"
)

func newWorld(t testing.TB) *world {
	w := &world{Recorder: recorder.New(), stored: map[string]thing{}, watches: map[string]*observetest.Watch{}, version: 1}
	w.pod = observetest.New(t, w.Recorder)
	for _, collection := range []string{databases, sets, secrets, pods} {
		w.watches[collection] = w.pod.Watch(strings.TrimSuffix(collection, "/") + "?watch=true&resourceVersion=1")
	}
	return w
}

func (w *world) text(object string) string {
	data, _ := json.Marshal(w.stored[object])
	return string(data)
}

// store sets "spec.FIELD" or "status.FIELD" to some JSON, or with no field deletes the object, and delivers the event.
func (w *world) store(object, field, value string) {
	collection, name := path.Split(object)
	t, exists := w.stored[object]
	event := watch.Modified
	if !exists {
		event, t = watch.Added, thing{metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(fmt.Sprint(w.version))}, map[string]json.RawMessage{}, map[string]json.RawMessage{}}
		if collection != databases {
			t.Metadata.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Database", Name: name}}
		}
	}
	part, member, _ := strings.Cut(field, ".")
	members := map[string]map[string]json.RawMessage{"spec": t.Spec, "status": t.Status}[part]
	switch {
	case field == "":
		event = watch.Deleted
		defer delete(w.stored, object)
	case string(members[member]) == value:
		return
	default:
		members[member] = json.RawMessage(value)
	}
	w.version++
	t.Metadata.ResourceVersion = fmt.Sprint(w.version)
	w.stored[object] = t
	w.watches[collection].Deliver(event, w.text(object))
}

func (w *world) send(method, url, object, field, value string) {
	apiserver := observetest.RoundTripper(func(r *http.Request) (*http.Response, error) {
		code := http.StatusOK
		switch r.Method {
		case http.MethodGet:
			w.reads++
			if _, exists := w.stored[object]; !exists {
				code = http.StatusNotFound
			}
		case http.MethodDelete:
			w.store(object, "", "")
			return request.Success(), nil
		case http.MethodPost:
			code = http.StatusCreated
			fallthrough
		default:
			time.Sleep(time.Microsecond)
			w.store(object, field, value)
		}
		return request.Respond(code, "application/json", []byte(w.text(object))), nil
	})
	w.pod.Send(method, url, fmt.Sprintf(`{"metadata":{"name":%q}}`, path.Base(object)), request.Chain(apiserver, w.source.Stage, w.Stage).RoundTrip)
}

// write is the operator's, where store is somebody else's.
func (w *world) write(object, field, value string) {
	url := object
	if strings.HasPrefix(field, "status.") {
		url += "/status"
	}
	w.send(http.MethodPatch, url, object, field, value)
}

func (w *world) create(object string) {
	w.send(http.MethodPost, path.Dir(object), object, "spec.made", "true")
}

func (w *world) remove(object string) { w.send(http.MethodDelete, object, object, "", "") }

// run repeats a step, and asks for the findings as often as a sidecar does. It returns all that there were.
func (w *world) run(span, pause time.Duration, step func(i int)) (found []journal.Finding) {
	asked := time.Now()
	for i, end := 0, time.Now().Add(span); time.Now().Before(end); i++ {
		step(i)
		if time.Sleep(pause); time.Since(asked) >= 10*time.Second {
			asked, found = time.Now(), append(found, w.Findings()...)
		}
	}
	return slices.CompactFunc(found, func(a, b journal.Finding) bool { return a.String() == b.String() })
}

func (w *world) recent(t testing.TB, filter journal.Filter) (recent journal.Recent) {
	answer := httptest.NewRecorder()
	w.ServeRecent(answer, httptest.NewRequest(http.MethodGet, "/"+filter.Query(), nil))
	require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &recent))
	return recent
}

func stamp() string { return strconv.Quote(time.Now().Format(time.RFC3339Nano)) }
