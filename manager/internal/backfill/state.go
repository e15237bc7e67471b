package backfill

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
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
	labelled = state{ReasonLabelled, "Every sharded object carries its slot label."}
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
	targets, missing := b.catalog.resolve(config)
	switch {
	case len(missing) > 0:
		return state{ReasonResourceNotFound, strings.Join(missing, " ")}
	case config.Spec.LabelPolicy == v1alpha1.LabelsNone:
		return state{ReasonDisabled, "labelPolicy is None, so no object is labelled and the sidecars do all the filtering."}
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
	}
	worst := worstFirst[slices.IndexFunc(worstFirst, func(reason string) bool { return messages[reason] != nil })]
	return state{worst, strings.Join(messages[worst], " ")}
}
