package backfill

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// The reasons of the Labelled condition.
const (
	ReasonResourceNotFound = "ResourceNotFound"
	ReasonNotPermitted     = "NotPermitted"
	ReasonFailed           = "Failed"
	ReasonBackfilling      = "Backfilling"
	ReasonChecking         = "Checking"
	ReasonLabelled         = "Labelled"
	ReasonDisabled         = "Disabled"
)

// worstFirst decides which of its resources' states a config reports.
var worstFirst = []string{ReasonNotPermitted, ReasonFailed, ReasonBackfilling, ReasonChecking, ReasonLabelled}

// maxMessage keeps a message, which may quote another webhook, within what a condition holds.
const maxMessage = 4096

type state struct{ reason, message string }

var (
	checking = state{ReasonChecking, "Checking the slot labels of existing objects."}
	labelled = state{ReasonLabelled, "The sharded objects carry their slot labels."}
)

func (s state) condition(config *v1alpha1.ShardingConfig) metav1.Condition {
	c := metav1.Condition{
		Type: v1alpha1.ConditionLabelled, Status: metav1.ConditionFalse, ObservedGeneration: config.Generation,
		Reason: s.reason, Message: s.message,
	}
	if len(c.Message) > maxMessage {
		c.Message = strings.ToValidUTF8(c.Message[:maxMessage], "") + "…"
	}
	switch s.reason {
	case ReasonLabelled, ReasonDisabled:
		c.Status = metav1.ConditionTrue
	case ReasonChecking:
		c.Status = metav1.ConditionUnknown
	}
	return c
}

func (b *Backfill) stateOf(config *v1alpha1.ShardingConfig) state {
	targets, missing := targetsOf(config, b.catalog), shardspec.Missing(&config.Spec, b.catalog)
	var notes []string
	if _, skipped := shardspec.Labelled(&config.Spec); len(skipped) > 0 {
		notes = append(notes, shardspec.SkippedLabels(skipped)+".")
	}
	switch {
	case len(missing) > 0:
		return state{ReasonResourceNotFound, strings.Join(missing, " ")}
	case config.Spec.LabelPolicy != v1alpha1.LabelsManaged:
		return state{ReasonDisabled, "labelPolicy is None, so no object is labelled."}
	case len(targets) == 0 && len(notes) > 0:
		return state{ReasonDisabled, notes[0]}
	case len(targets) == 0:
		return state{ReasonDisabled, "Every resource has read: All, so no object needs a label."}
	}
	messages := map[string][]string{}
	if b.webhookErr != nil {
		messages[ReasonFailed] = []string{"New objects are not stamped: " + b.webhookErr.Error() + "."}
	}
	for _, t := range targets {
		if s := b.labellers[t].state.Load(); !slices.Contains(messages[s.reason], s.message) {
			messages[s.reason] = append(messages[s.reason], s.message)
		}
		if copied := b.labellers[t].copied.Load(); copied != nil {
			notes = append(notes, fmt.Sprintf("Some %s, such as %s, keep a label that their controller copied, since it may select by it.", t.resource.GroupResource(), *copied))
		}
		if Trust(b.labellers[t].trust.Load()) == Distrusted {
			notes = append(notes, fmt.Sprintf("The label is not used to filter %s, where a wrong one would hide an object.", t.resource.GroupResource()))
		}
	}
	worst := worstFirst[slices.IndexFunc(worstFirst, func(reason string) bool { return messages[reason] != nil })]
	return state{worst, strings.Join(append(messages[worst], notes...), " ")}
}
