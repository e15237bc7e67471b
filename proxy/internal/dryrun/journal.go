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

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// These bound the journal's memory, whatever the operator does.
const (
	maxBytes    = 8 << 20
	maxFields   = 100
	maxRequests = 200_000
	maxReads    = 500
	maxDenied   = 10
	// overhead is about what a finding or a field takes beside its text.
	overhead = 100
)

// journal is what a copy has done.
type journal struct {
	mu       sync.Mutex
	report   preview.Report
	index    map[findingKey]int
	bytes    int
	seed     maphash.Seed
	requests map[uint64]bool
	active   time.Time
}

type findingKey struct {
	action preview.Action
	object preview.Object
}

func newJournal() *journal {
	return &journal{index: map[findingKey]int{}, seed: maphash.MakeSeed(), requests: map[uint64]bool{}, active: time.Now()}
}

// add merges a finding with any earlier one of its action and object. A field keeps its first value.
func (j *journal) add(finding preview.Finding) {
	j.mu.Lock()
	defer j.mu.Unlock()
	key, fields := findingKey{finding.Action, finding.Object}, finding.Fields
	i, known := j.index[key]
	if !known {
		finding.Fields, finding.Message = nil, fmt.Sprintf("%.500s", finding.Message)
		if !j.spend(len(key.object.Resource) + len(key.object.Namespace) + len(key.object.Name) + len(finding.Message)) {
			return
		}
		i, j.report.Findings = len(j.report.Findings), append(j.report.Findings, finding)
		j.index[key] = i
	}
	kept := &j.report.Findings[i]
	for _, field := range fields {
		if slices.ContainsFunc(kept.Fields, func(f preview.Field) bool { return f.Path == field.Path }) {
			continue
		}
		if len(kept.Fields) == maxFields {
			kept.Message = fmt.Sprintf("only the first %d fields are shown", maxFields)
		} else if j.spend(len(field.Path) + len(field.Old) + len(field.New)) {
			kept.Fields = append(kept.Fields, field)
		}
	}
}

// spend reports whether there is room for something new.
func (j *journal) spend(size int) bool {
	if j.bytes+size+overhead > maxBytes {
		j.report.Overflow = true
		return false
	}
	j.bytes, j.active = j.bytes+size+overhead, time.Now()
	return true
}

// noteRequest reports whether the copy makes this request for the first time.
func (j *journal) noteRequest(info *request.Info) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if info.IsWrite() {
		j.report.Writes++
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
		j.report.Denied = appendNew(j.report.Denied, shorten(status.Message), maxDenied)
	}
}

func appendNew[T comparable](list []T, item T, limit int) []T {
	if len(list) < limit && !slices.Contains(list, item) {
		return append(list, item)
	}
	return list
}

// ServeHTTP serves the report.
func (c *Copy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.journal.mu.Lock()
	defer c.journal.mu.Unlock()
	report := c.journal.report
	report.Quiet = time.Since(c.journal.active)
	report.Wanted, report.Held = c.locks.names()
	if r.FormValue(preview.BriefParameter) != "" {
		report.Findings = nil
	}
	// These figures are extras, which a system without /proc leaves at 0.
	if self, err := procfs.Self(); err == nil {
		v4, _ := self.Snmp()
		v6, _ := self.Snmp6()
		status, _ := self.NewStatus()
		// iptables answers each packet that it rejects with one "destination unreachable".
		report.Outbound, report.PeakMemory = int(ptr.Deref(v4.OutDestUnreachs, 0)+ptr.Deref(v6.OutDestUnreachs, 0)), status.VmHWM
	}
	_ = json.NewEncoder(w).Encode(report) // The command notices a broken answer.
}
