package prompt

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

var databases = schema.GroupResource{Group: "example.com", Resource: "databases"}

func item(version string) wire.Item {
	return wire.Peek("application/json", fmt.Appendf(nil, `{"metadata":{"name":"db","namespace":"team","resourceVersion":%q}}`, version))
}

// play takes steps of one word and a resourceVersion or a duration. "raced" is a write whose event comes before its answer.
func play(tracker *Tracker, script string) {
	for step := range strings.SplitSeq(script, ", ") {
		word, value, _ := strings.Cut(step, " ")
		deliver := func(event watch.EventType) {
			object := &observe.Object{}
			object.Set(item(value))
			object.Event = event
			tracker.Changed(databases, object)
		}
		write := &observe.Request{Sent: time.Now(), Code: 200, Result: item(value), Info: &request.Info{RequestInfo: apirequest.RequestInfo{
			IsResourceRequest: true, Verb: word, APIGroup: databases.Group, Resource: databases.Resource, Namespace: "team", Name: "db",
		}}}
		time.Sleep(time.Millisecond)
		switch word {
		case "ADDED", "MODIFIED", "DELETED":
			deliver(watch.EventType(word))
		case "wait":
			d, _ := time.ParseDuration(value)
			time.Sleep(d)
		case "restart":
			tracker.Prompted(Question{Resource: databases, Namespace: "team", Name: "db", HasEffect: true})
		case "raced":
			deliver(watch.Modified)
			write.Verb = request.Update
			tracker.Finished(write)
		case request.Create:
			write.Code, write.Name = 201, ""
			fallthrough
		default:
			tracker.Finished(write)
		}
	}
}

func TestPrompted(t *testing.T) {
	for _, test := range []struct {
		script             string
		deleting, prompted bool
	}{
		{"wait 1s", false, false},
		{"MODIFIED 5", false, true},
		{"ADDED 5", false, true},
		{"MODIFIED 5, wait 110s", false, true},
		{"MODIFIED 5, wait 130s", false, false},
		{"MODIFIED 5, patch 6, wait 20s", false, true},
		{"MODIFIED 5, patch 6, wait 20s, patch 7, wait 20s", false, false},
		{"MODIFIED 5, update 5", false, true},
		{"MODIFIED 5, restart, patch 6, wait 25m, restart, wait 25m", false, true},
		{"MODIFIED 5, restart, wait 31m", false, false},
		{"raced 5", false, false},
		{"MODIFIED 5, raced 6", false, true},
		{"create 5, ADDED 5", false, false},
		{"ADDED 5, create 5", false, false},
		{"wait 1s", true, true},
		{"DELETED 5", true, true},
		{"delete 5, MODIFIED 6", true, false},
		{"MODIFIED 5, delete 5, wait 10m", true, false},
		{"deletecollection 5, DELETED 6", true, false},
		{"delete 5, DELETED 5, ADDED 9", false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			tracker := &Tracker{}
			tracker.On.Store(true)
			play(tracker, test.script)
			assert.Equal(t, test.prompted, tracker.Prompted(Question{Resource: databases, Namespace: "team", Name: "db", Deleting: test.deleting}), test.script)
			assert.False(t, tracker.Prompted(Question{Resource: databases, Namespace: "team", Name: "other"}), test.script)
		})
	}
}
