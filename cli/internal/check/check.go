// Package check is `ctrlmesh check`.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
)

// check looks at one thing. An error means that it could not, as for a user with few permissions.
type check struct {
	name string
	run  func(*checker, context.Context) error
	// remedy is the part of the manual that says what to do about a finding.
	remedy string
}

var (
	versionCheck  = check{"kubernetes", (*checker).kubernetes, "install.md"}
	clusterChecks = []check{
		{"nodes", (*checker).nodes, "install.md"},
		{"network", (*checker).network, "injection.md#redirect"},
		{"manager", (*checker).findManager, "troubleshooting.md#pods-do-not-start"},
	}
	beforeInstallChecks = []check{{"permissions", (*checker).permissions, "install.md"}}
	installedChecks     = []check{
		{"progress", (*checker).progress, "observability.md#logs"},
		{"installation", (*checker).installation, "install.md#four-ways"},
		{"webhook", (*checker).webhook, "troubleshooting.md#pods-do-not-start"},
		{"deadlock", (*checker).deadlock, "security.md#pods-that-the-manager-needs"},
	}
	workloadChecks = []check{
		{"template", (*checker).template, "injection.md#unusual-pods"},
		{"owner", (*checker).owner, "gitops.md"},
		{"admission", (*checker).admission, "troubleshooting.md#pods-do-not-start"},
		{"pods", (*checker).findPods, "injection.md"},
		{"sharding", (*checker).ownConfig, "shardingconfig.md#pods"},
		{"serving", (*checker).redirect, "serving.md#without-iptables"},
	}
	noWorkloadChecks = []check{{"sharding", (*checker).allConfigs, "shardingconfig.md#status"}}
	configChecks     = []check{
		{"sharding", (*checker).conditions, "shardingconfig.md#status"},
		{"rollout", (*checker).rollout, "rollout.md#when-a-revision-is-bad"},
		{"config", (*checker).spec, "shardingconfig.md"},
		{"load", (*checker).load, "keys.md"},
		{"lock", (*checker).lock, "clients.md#the-lock"},
		{"serving", (*checker).serving, "serving.md"},
	}
	trafficChecks = []check{
		{"filter", (*checker).filters, "cachefilter.md#status"},
		{"breaker", (*checker).breakers, "circuitbreaker.md#status"},
		{"writes", (*checker).loops, "journal.md#loops-and-fights"},
	}
)

// checker has what is being checked, and the findings so far.
type checker struct {
	*session.Session
	// scope is the namespace to look in, or "" for all.
	scope        string
	manager      *appsv1.Deployment
	notInstalled bool
	workload     session.Workload
	config       *v1alpha1.ShardingConfig
	pods         []corev1.Pod
	finder       *serving.Finder

	current  check
	findings []finding
}

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use: "check [KIND/NAME]", Short: "Say whether this cluster, and a workload, are fit for the mesh, and what to fix",
		Long: "Say whether this cluster, and a workload, are fit for the mesh, and what to fix. It changes nothing.\n" +
			"Without a workload it looks at every operator, or with -n at those of one namespace. Any failure gives exit code 1.",
		Example: "  ctrlmesh check\n  ctrlmesh check -n widget-system deployment/widget-operator",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: s.Complete(session.DeploymentKind),
		RunE: s.Connected(func(ctx context.Context, args []string) error {
			c := &checker{Session: s, scope: s.Scope(!s.Explicit && len(args) == 0), finder: &serving.Finder{API: s, Cache: s}}
			if err := errors.Join(c.runAll(ctx, args), s.Print(report{c.findings})); err != nil {
				return err
			}
			if n := len(slices.DeleteFunc(slices.Clone(c.findings), func(f finding) bool { return f.Result != failed })); n > 0 {
				return fmt.Errorf("%d of %d checks failed", n, len(c.findings))
			}
			return nil
		}),
	}
}

func (c *checker) runAll(ctx context.Context, args []string) (err error) {
	if c.run(ctx, []check{versionCheck}); c.findings[0].Result == failed {
		return nil
	}
	if c.run(ctx, clusterChecks); c.manager != nil {
		c.run(ctx, installedChecks)
	} else if c.notInstalled {
		c.run(ctx, beforeInstallChecks)
	}
	if len(args) == 0 {
		c.run(ctx, slices.Concat(noWorkloadChecks, trafficChecks))
	} else if c.workload, err = c.Workload(ctx, args[0]); err == nil {
		c.run(ctx, slices.Concat(workloadChecks, trafficChecks))
	}
	return err
}

func (c *checker) run(ctx context.Context, checks []check) {
	for _, c.current = range checks {
		if err := c.current.run(c, ctx); err != nil {
			c.warn("not checked: "+err.Error(), "")
		}
	}
}
