// Package audit reads the apiserver's audit log, and judges from it who wrote what and when.
package audit

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Request is a finished request of a service account.
type Request struct {
	User        string
	Pod         string
	Verb        string
	URI         string
	Group       string
	Resource    string
	Subresource string
	Namespace   string
	Name        string
	Code        int
	Start, End  time.Time
}

// IsWrite reports whether the request tried to change something, whether or not it succeeded.
func (r Request) IsWrite() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

// MayStore reports whether the request may have changed what is stored. The log does not show a delete's body, for which
// the apiserver would ignore the dry run in its URL.
func (r Request) MayStore() bool {
	asksOnly := r.Group == "authentication.k8s.io" || r.Group == "authorization.k8s.io" || r.Subresource == "token"
	deletes := strings.HasPrefix(r.Verb, "delete") || r.Subresource == "eviction"
	uri, err := url.ParseRequestURI(r.URI)
	return r.IsWrite() && !asksOnly && (deletes || err != nil || uri.Query().Get("dryRun") != "All")
}

func (r Request) String() string {
	const layout = "15:04:05.000"
	return fmt.Sprintf("%s: %s %s %s/%s (%d) %s to %s",
		r.Pod, r.Verb, r.Resource, r.Namespace, r.Name, r.Code, r.Start.Format(layout), r.End.Format(layout))
}

type event struct {
	Stage, Verb, RequestURI string
	User                    struct {
		Username string
		Extra    struct {
			Pod []string `json:"authentication.kubernetes.io/pod-name"`
		}
	}
	ObjectRef                                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
	ResponseStatus                           struct{ Code int }
	RequestReceivedTimestamp, StageTimestamp time.Time
}

// Read parses a log up to its last whole line, and returns how many bytes that was.
// A watch is reported once, when its response starts.
func Read(log io.Reader) (requests []Request, size int64, err error) {
	lines := bufio.NewReader(log)
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return requests, size, nil
		}
		if err != nil {
			return nil, 0, err
		}
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, 0, fmt.Errorf("audit log line %.80q: %w", line, err)
		}
		size += int64(len(line))
		if (e.Verb == "watch") != (e.Stage == "ResponseStarted") {
			continue
		}
		r := Request{
			User: e.User.Username, Verb: e.Verb, URI: e.RequestURI, Code: e.ResponseStatus.Code,
			Group: e.ObjectRef.APIGroup, Resource: e.ObjectRef.Resource, Subresource: e.ObjectRef.Subresource,
			Namespace: e.ObjectRef.Namespace, Name: e.ObjectRef.Name,
			Start: e.RequestReceivedTimestamp, End: e.StageTimestamp,
		}
		if len(e.User.Extra.Pod) > 0 {
			r.Pod = e.User.Extra.Pod[0]
		}
		requests = append(requests, r)
	}
}
