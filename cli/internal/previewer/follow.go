package previewer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/cli/internal/tunnel"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

// settleTime is how long an operator must have been quiet for an edit to reach it as news.
const settleTime = 2 * time.Second

const maxMishaps = 30

// hopeless are the reasons for which a container waits without getting anywhere.
var hopeless = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError"}

// follow waits until every copy has gone quiet or had its time, and then reads the reports.
func (p *Previewer) follow(ctx context.Context, copies []*Copy) error {
	begun, told := time.Now(), time.Now()
	for done := false; !done; {
		if !wakeup.Sleep(ctx, pollInterval) {
			return errors.New("interrupted; nothing was changed")
		}
		done = true
		running, changes := 0, 0
		for _, c := range copies {
			if err := p.look(ctx, c, begun, true); err != nil {
				return fmt.Errorf("%s %w", c, err)
			}
			if !c.started.IsZero() {
				running, changes = running+1, changes+c.Changes
			}
			c.Busy = c.Quiet < p.options.quiet || len(c.setups) > 0
			done = done && !c.started.IsZero() && p.options.isDone(c, time.Since(c.started))
		}
		if time.Since(told) >= progressEvery {
			told = time.Now()
			p.Say("  %s: %d of %d copies run, and have rehearsed %d changes", time.Since(begun).Round(time.Second), running, len(copies), changes)
		}
	}
	var reading errgroup.Group
	for _, c := range copies {
		reading.Go(func() error {
			if err := p.look(ctx, c, begun, false); err != nil {
				return fmt.Errorf("%s %w", c, err)
			}
			if reason := c.idleReason(); reason != "" {
				return fmt.Errorf("%s never got to work: %s%s", c, reason, p.lastWords(ctx, c, c.operator.Template.Spec.Containers[0].Name))
			}
			return nil
		})
	}
	return reading.Wait()
}

// idleReason says why a copy does not count as working, or is "".
func (c *Copy) idleReason() string {
	var reason string
	switch {
	case slices.ContainsFunc(c.Reads, func(read preview.Read) bool { return read.Resource == "leasecandidates.coordination.k8s.io" }) && len(c.Held) == 0:
		return shardspec.CoordinatedElection + " to preview or shard it"
	case len(c.Wanted) > 0 && len(c.Held) == 0:
		reason = fmt.Sprintf("it looked at %s, and did not take it", c.Wanted[0])
	case c.layout != nil && c.layout.Lock.Kind != election.None && len(c.Held) == 0:
		reason = fmt.Sprintf("it did not take %s, nor any other lock; check spec.leaderElection", c.layout.Lock)
	case len(c.Reads) == 0:
		reason = "it listed and watched nothing"
	default:
		return ""
	}
	if len(c.Denied) > 0 {
		reason += "; it was told: " + c.Denied[0]
	}
	if c.Outbound > 0 {
		reason += "; its calls to other systems were rejected, and if it needs those and they are safe, give --allow-outbound"
	}
	return reason
}

// look reads a copy's report, once its operator runs. Its errors go on from the copy's name.
func (p *Previewer) look(ctx context.Context, c *Copy, begun time.Time, brief bool) error {
	pod, err := p.Clientset.CoreV1().Pods(p.Namespace).Get(ctx, c.Pod, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot be followed: %w", err)
	}
	if container, problem := whyStopped(pod); problem != "" {
		return errors.New(problem + p.lastWords(ctx, c, container))
	}
	if pod.Status.Phase == corev1.PodRunning && c.started.IsZero() {
		c.started = time.Now()
	} else if c.started.IsZero() && (time.Since(begun) > startTimeout || pod.Status.Phase == corev1.PodFailed) {
		return fmt.Errorf("did not start: %s", whyPending(pod))
	}
	if !meshpod.SidecarRuns(pod) {
		return nil
	}
	if c.tunnel == nil {
		if c.tunnel, err = tunnel.Open(p.Config, p.Clientset, pod); err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
	}
	path := preview.Path
	if brief {
		path += "?" + preview.BriefParameter + "=true"
	}
	report, err := tunnel.Get[preview.Report](ctx, c.tunnel, path)
	if err == nil {
		c.Report = report
		err = c.sendSetup(ctx, p.options.usual())
	}
	if err == nil {
		c.mishaps = 0
		return nil
	}
	// A sidecar that runs may take a moment to listen. If it has stopped, the pod's status will say why.
	c.tunnel.Close()
	if c.Quiet, c.tunnel, c.mishaps = 0, nil, c.mishaps+1; brief && c.mishaps < maxMishaps {
		return nil
	}
	return fmt.Errorf("cannot be read: %w", err)
}

// sendSetup sends the next one, if its time has come.
func (c *Copy) sendSetup(ctx context.Context, runTime time.Duration) error {
	settled := !c.started.IsZero() && c.idleReason() == "" && (c.Quiet >= settleTime || time.Since(c.started) > runTime/2)
	if len(c.setups) == 0 || c.prepared && !settled {
		return nil
	}
	text, err := json.Marshal(c.setups[0])
	if err != nil {
		return err
	}
	answer, err := c.tunnel.Do(ctx, http.MethodPost, preview.Path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	c.setups, c.prepared, c.Quiet = c.setups[1:], true, 0
	return answer.Close()
}

// whyStopped names the container that keeps a copy from going on, and says what is wrong with it.
func whyStopped(pod *corev1.Pod) (container, problem string) {
	const lostSidecar = "lost its sidecar, and with it the report; nothing was changed"
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, ended := status.State.Waiting, status.State.Terminated
		isSidecar := status.Name == podspec.ProxyContainer
		isInit := slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == status.Name })
		switch {
		case isSidecar && (status.RestartCount > 0 || ended != nil && ended.ExitCode != 0):
			return status.Name, lostSidecar
		case isSidecar && ended != nil:
			// The kubelet stops a sidecar once the operator has ended, so a later container may be the cause.
			container, problem = status.Name, lostSidecar
		case waiting != nil && slices.Contains(hopeless, waiting.Reason):
			return status.Name, fmt.Sprintf("cannot start: container %s is in %s: %s", status.Name, waiting.Reason, waiting.Message)
		case ended != nil && (ended.ExitCode != 0 || !isInit):
			return status.Name, fmt.Sprintf("has stopped: container %s ended with code %d (%s)", status.Name, ended.ExitCode, ended.Reason)
		}
	}
	return container, problem
}

func whyPending(pod *corev1.Pod) string {
	reasons := []string{pod.Status.Message}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == corev1.ConditionFalse && (condition.Type == corev1.PodScheduled || condition.Type == corev1.PodInitialized) {
			reasons = append(reasons, condition.Message)
		}
	}
	return strings.TrimSpace(strings.Join(reasons, " "))
}

// lastWords returns the end of a container's log, for an error.
func (p *Previewer) lastWords(ctx context.Context, c *Copy, container string) string {
	options := &corev1.PodLogOptions{Container: container, TailLines: new(int64(8)), LimitBytes: new(int64(4000))}
	text, err := p.Clientset.CoreV1().Pods(p.Namespace).GetLogs(c.Pod, options).DoRaw(ctx)
	if err != nil || len(text) == 0 {
		return ""
	}
	return ". The log of " + container + " ends:\n" + strings.TrimSpace(string(text))
}
