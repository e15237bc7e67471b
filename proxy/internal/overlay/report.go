package overlay

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/diff"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/effect"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const maxFailures = 1000

// noteResult remembers why the apiserver refused an object's last write, unless that says nothing about the operator: a
// conflict with the live one, a missing object, or a busy apiserver.
func (c *call) noteResult(id preview.Object, result answer) {
	switch code := result.StatusCode; {
	case result.status.Reason == metav1.StatusReasonAlreadyExists && result.object == nil:
		c.noteFailure(id, "it exists already, and this copy does not seem to see it")
	case code == http.StatusConflict || code == http.StatusNotFound && (c.info.Verb != request.Create || c.info.Subresource != "") || code == http.StatusTooManyRequests:
	case code < http.StatusMultipleChoices && result.status.Reason != "":
		c.noteFailure(id, "")
	case code >= http.StatusMultipleChoices && (id.Resource == "secrets" || result.status.Message == ""): // The message may quote a value.
		c.noteFailure(id, fmt.Sprintf("%d %s", code, result.status.Reason))
	default:
		c.noteFailure(id, result.status.Message)
	}
}

// noteFailure takes "" for none.
func (o *Overlay) noteFailure(id preview.Object, message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if delete(o.failures, id); message != "" && len(o.failures) < maxFailures {
		o.failures[id] = message
	}
}

// Report adds what has been seen and, unless it is to be brief, the net change of each object.
func (o *Overlay) Report(report *preview.Report, brief bool) {
	o.seen.mu.Lock()
	defer o.seen.mu.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	report.Overflow, report.Changes = report.Overflow || o.overflow, int(o.version-firstVersion)
	if brief {
		return
	}
	text, _ := json.Marshal(o.seen.found) // That makes a deep copy, which outlasts the lock.
	_ = json.Unmarshal(text, &report.Sightings)
	redact := o.seen.redactor()
	for _, e := range o.entries {
		report.Findings = append(report.Findings, o.findings(e, redact)...)
	}
	for id, message := range o.failures {
		report.Findings = append(report.Findings, preview.Finding{Action: preview.Fail, Object: id, Message: fmt.Sprintf("%.500s", redact.Replace(message))})
	}
}

func (o *Overlay) findings(e *entry, redact *strings.Replacer) (found []preview.Finding) {
	first, last := decode(e.first), decode(e.last)
	f := preview.Finding{Object: e.id}
	if first == nil && last.GetGenerateName() != "" {
		f.Name = last.GetGenerateName() + "*"
	}
	if owners := last.GetOwnerReferences(); len(owners) > 0 {
		owner := cmp.Or(metav1.GetControllerOfNoCopy(last), &owners[0])
		f.Owner = &preview.Owner{Kind: preview.KindOf(*owner), Name: owner.Name}
	}
	if e.loops() {
		found = append(found, preview.Finding{Action: preview.Loop, Object: f.Object})
	}
	if first == nil && e.exists() && o.filtersOut(e, last) {
		found = append(found, preview.Finding{Action: preview.Filtered, Object: f.Object})
	}
	var outcome effect.Outcome
	switch {
	case first == nil && e.exists():
		f.Action, f.Fields = preview.Create, o.fields(e, redact)
	case first == nil:
		f.Action = preview.Transient
	case !e.exists() || last.GetDeletionTimestamp() != nil && first.GetDeletionTimestamp() == nil:
		if f.Action, outcome = preview.Delete, effect.OfDelete(e.id.Resource, first.Object, e.orphaned); e.exists() {
			f.Message = "it would wait for its finalizers: " + strings.Join(last.GetFinalizers(), ", ")
		}
	case e.deleted && !e.orphaned:
		f.Action, f.Fields, outcome = preview.Replace, o.fields(e, redact), effect.OfDelete(e.id.Resource, first.Object, false)
		if outcome.Pods > 0 {
			outcome.Effects = []rules.Effect{rules.Restart}
		}
	default:
		if f.Action, f.Fields, outcome = preview.Change, o.fields(e, redact), effect.OfChange(e.id.Resource, first.Object, last.Object); e.deleted {
			f.Action = preview.Replace
		} else if len(f.Fields) == 0 {
			return found
		}
	}
	f.Effects, f.Pods = outcome.Effects, outcome.Pods
	return append(found, f)
}

func (o *Overlay) filtersOut(e *entry, last *object) bool {
	resource := schema.ParseGroupResource(e.id.Resource)
	_, listed := o.seen.found.Objects[e.id.Resource]
	return listed && slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(o.spec.Filters))...), func(rule rules.FilterRule) bool {
		byLabels, labelsErr := labels.Parse(rule.LabelSelector)
		byFields, fieldsErr := fields.ParseSelector(rule.FieldSelector)
		return slices.Contains(rule.APIGroups, resource.Group) && slices.Contains(rule.Resources, resource.Resource) &&
			labelsErr == nil && fieldsErr == nil && !selection{labels: byLabels, fields: byFields}.has(last, e.at(o.version))
	})
}

func (o *Overlay) fields(e *entry, redact *strings.Replacer) (shown []preview.Field) {
	for _, field := range diff.Fields(e.first, e.last) {
		digest := sha256.Sum256([]byte(o.spec.Key + preview.Mask(field.New, o.pod.Name)))
		field.Old, field.New = redact.Replace(field.Old), redact.Replace(field.New)
		old, updated := field.Shown(e.id.Resource == "secrets")
		shown = append(shown, preview.Field{Path: field.Path, Old: old, New: updated, Digest: hex.EncodeToString(digest[:8])})
	}
	return shown
}
