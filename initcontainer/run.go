// Package initcontainer redirects a pod's apiserver connections to its sidecar with iptables, and
// proves that the redirect works.
package initcontainer

import (
	"context"
	"errors"
	"fmt"
	"io"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Run adds the rules to the current network namespace and reports them to out. It can run twice.
func Run(ctx context.Context, pod podspec.Runtime, out io.Writer) error {
	if pod.HostNetwork {
		return errors.New("this pod shares its node's network, where a redirect would catch every process on the node: remove hostNetwork, or do not mesh the pod")
	}
	if len(pod.Redirects) == 0 {
		return fmt.Errorf("there is nothing to redirect, because %s is not true", podspec.EnvIPTables)
	}
	var failures []error
	for _, candidate := range backends() {
		if err := redirect(ctx, candidate, pod); err != nil {
			failures = append(failures, fmt.Errorf("iptables-%s: %w", candidate, err))
			continue
		}
		for _, r := range pod.Redirects {
			_, _ = fmt.Fprintf(out, "iptables-%s redirects %s to the sidecar's port %d\n", candidate, r.Target, pod.Ports.API())
		}
		return nil
	}
	return fmt.Errorf("iptables cannot redirect this pod's apiserver connections; annotate the pod template with ctrlmesh.dev/redirect: env to do without it\n%w",
		errors.Join(failures...))
}

func redirect(ctx context.Context, b backend, pod podspec.Runtime) error {
	ipv6, err := hasIPv6()
	if err != nil {
		return err
	}
	if err := errors.Join(b.apply(outbound, plan(pod)), b.apply(inbound, inboundPlan(pod, ipv6))); err != nil {
		return err
	}
	for _, r := range pod.Redirects {
		if err := verify(ctx, r.Target, pod.Ports.API()); err != nil {
			return err
		}
	}
	return nil
}
