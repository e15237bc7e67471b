// Package breaker is `ctrlmesh breaker`.
package breaker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// Command returns the command.
func Command(c *session.Session) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "reset CIRCUITBREAKER", Short: "Close a breaker and refill its budgets",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.Complete(session.BreakerKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			key := client.ObjectKey{Namespace: c.Namespace, Name: args[0]}
			breaker := &v1alpha1.CircuitBreaker{}
			if err := c.Get(ctx, key, breaker); err != nil {
				return fmt.Errorf("in the namespace %s: %w", c.Namespace, err)
			}
			before, token := breaker.DeepCopy(), time.Now().UTC().Format(time.RFC3339Nano)
			metav1.SetMetaDataAnnotation(&breaker.ObjectMeta, v1alpha1.ResetAnnotation, token)
			if err := c.Patch(ctx, breaker, client.MergeFrom(before)); err != nil {
				return err
			}
			err := session.Await(ctx, timeout, func() (string, error) {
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
			return c.Done("The CircuitBreaker %s is reset.", key)
		}),
	}
	session.AddTimeout(cmd, &timeout, time.Minute)
	return session.Group("breaker", "Operate circuit breakers", cmd)
}
