package dryrun

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// These bound the journal's memory, whatever the operator does.
const (
	maxFindings = 10_000
	maxRequests = 200_000
	maxReads    = 500
	maxDenied   = 10
)

// journal is what a copy has asked for, and what was refused before it reached the overlay.
type journal struct {
	mu       sync.Mutex
	report   preview.Report
	refused  map[preview.Object]bool
	seed     maphash.Seed
	requests map[uint64]bool
	active   time.Time
}

func newJournal() *journal {
	return &journal{refused: map[preview.Object]bool{}, seed: maphash.MakeSeed(), requests: map[uint64]bool{}, active: time.Now()}
}

// add keeps an object's first refusal.
func (j *journal) add(finding preview.Finding) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.refused[finding.Object]:
	case len(j.refused) == maxFindings:
		j.report.Overflow = true
	default:
		finding.Message = fmt.Sprintf("%.500s", finding.Message)
		j.refused[finding.Object], j.report.Findings, j.active = true, append(j.report.Findings, finding), time.Now()
	}
}

// noteRequest reports whether the copy makes this request for the first time.
func (j *journal) noteRequest(info *request.Info, leading bool) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if info.IsWrite() && !info.IsIncidental() && !info.IsConnect() {
		written := preview.Written{Resource: info.GroupResource().String(), Early: !leading}
		if written.Early && len(j.report.Written) < maxReads/2 { // The rest is room for further resources.
			written.Namespace = info.ObjectNamespace()
		}
		j.report.Written = appendNew(j.report.Written, written, maxReads)
	}
	key := maphash.String(j.seed, info.Verb+" "+info.Path+" "+info.Query.Get("continue"))
	if j.requests[key] || len(j.requests) == maxRequests {
		return false
	}
	j.requests[key], j.active = true, time.Now()
	return true
}

func (j *journal) noteActivity() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.active = time.Now()
}

// noteInitialEvents returns an edit that changes nothing, and counts a streaming list as activity until its end.
func (j *journal) noteInitialEvents() func(wire.Format, []byte) ([]byte, error) {
	ended := false
	return func(_ wire.Format, event []byte) ([]byte, error) {
		if !ended {
			j.noteActivity()
			ended = bytes.Contains(event, []byte(metav1.InitialEventsAnnotationKey))
		}
		return event, nil
	}
}

func (j *journal) noteRead(info *request.Info, resp *http.Response) {
	var status metav1.Status
	if resp.StatusCode == http.StatusForbidden {
		body, _ := request.ReadAll(resp) // The client meets the same error.
		_ = json.Unmarshal(body, &status)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if read := (preview.Read{Resource: info.GroupResource().String(), Namespace: info.ObjectNamespace()}); resp.StatusCode == http.StatusOK {
		if read.Resource == "secrets" { // For suggest's CacheFilter. Other selectors would only use up maxReads.
			read.Labels, read.Fields = fmt.Sprintf("%.500s", info.Query.Get("labelSelector")), fmt.Sprintf("%.500s", info.Query.Get("fieldSelector"))
		}
		j.report.Reads = appendNew(j.report.Reads, read, maxReads)
	} else if status.Message != "" {
		j.report.Denied = appendNew(j.report.Denied, fmt.Sprintf("%.300s", status.Message), maxDenied)
	}
}

func appendNew[T comparable](list []T, item T, limit int) []T {
	if len(list) < limit && !slices.Contains(list, item) {
		return append(list, item)
	}
	return list
}
