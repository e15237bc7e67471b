package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func (a *app) resetCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "reset CIRCUITBREAKER", Short: "Close a breaker and refill its budgets",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(breakerKind),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			key := client.ObjectKey{Namespace: c.namespace, Name: args[0]}
			breaker := &v1alpha1.CircuitBreaker{}
			if err := c.Get(ctx, key, breaker); err != nil {
				return fmt.Errorf("in the namespace %s: %w", c.namespace, err)
			}
			before, token := breaker.DeepCopy(), time.Now().UTC().Format(time.RFC3339Nano)
			metav1.SetMetaDataAnnotation(&breaker.ObjectMeta, v1alpha1.ResetAnnotation, token)
			if err := c.Patch(ctx, breaker, client.MergeFrom(before)); err != nil {
				return err
			}
			err := await(ctx, timeout, func() (string, error) {
				*breaker = v1alpha1.CircuitBreaker{}
				if err := c.Get(ctx, key, breaker); err != nil {
					return "", err
				}
				// Somebody else's later reset serves as well.
				seen := breaker.Status.ObservedReset
				if seen != token && (seen == before.Status.ObservedReset || seen != breaker.Annotations[v1alpha1.ResetAnnotation]) {
					return "the reset is stored, and takes effect when the manager sees it: run `ctrlmesh check`", nil
				}
				if have, all, _ := strings.Cut(breaker.Status.Enforcing, "/"); have != all {
					return "the reset has reached " + breaker.Status.Enforcing + " pods: run `ctrlmesh status`", nil
				}
				return "", nil
			})
			if err != nil {
				return err
			}
			return a.done("The CircuitBreaker %s is reset.", key)
		}),
	}
	addTimeout(cmd, &timeout, time.Minute)
	return cmd
}
