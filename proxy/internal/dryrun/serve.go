package dryrun

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/overlay"
)

// ServeHTTP answers the command, on the sidecar's local port.
func (c *Copy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		_ = json.NewEncoder(w).Encode(c.report(r.FormValue(preview.BriefParameter) != "")) // The command notices a broken answer.
		return
	}
	var setup preview.Setup
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, overlay.MaxBytes)).Decode(&setup); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	later := true
	c.start.Do(func() {
		later = false
		c.Overlay.Prepare(&setup)
		close(c.Ready)
	})
	if later {
		c.Overlay.Edit(setup.Edits)
	}
	c.journal.noteActivity()
}

func (c *Copy) report(brief bool) preview.Report {
	c.journal.mu.Lock()
	report := c.journal.report
	report.Quiet, report.Findings = time.Since(c.journal.active), slices.Clone(report.Findings)
	c.journal.mu.Unlock()
	if brief {
		report.Findings = nil
	}
	report.Wanted, report.Held = c.locks.names()
	c.Overlay.Report(&report, brief)
	// These figures are extras, which a system without /proc leaves at 0.
	if self, err := procfs.Self(); err == nil {
		v4, _ := self.Snmp()
		v6, _ := self.Snmp6()
		status, _ := self.NewStatus()
		// iptables answers each packet that it rejects with one "destination unreachable".
		report.Outbound, report.PeakMemory = int(ptr.Deref(v4.OutDestUnreachs, 0)+ptr.Deref(v6.OutDestUnreachs, 0)), status.VmHWM
	}
	return report
}
