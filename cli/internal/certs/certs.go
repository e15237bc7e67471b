// Package certs is `ctrlmesh certs`.
package certs

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/certs/rotation"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// Command returns the command.
func Command(c *session.Session) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "rotate", Short: "Replace the webhook's CA and certificate now, without failing a request", Args: cobra.NoArgs,
		RunE: c.Connected(func(ctx context.Context, _ []string) error {
			namespace := c.MeshNamespace(ctx)
			token, err := rotation.Request(ctx, c.Clientset, namespace)
			if err != nil {
				return err
			}
			err = session.Await(ctx, timeout, func() (string, error) {
				if done, err := rotation.Done(ctx, c.Clientset, namespace, token); done || err != nil {
					return "", err
				}
				return "the request is stored, and the manager has not finished it: run `ctrlmesh check`", nil
			})
			if err != nil {
				return err
			}
			return c.Done("The webhook has a new CA and certificate.")
		}),
	}
	session.AddTimeout(cmd, &timeout, 2*time.Minute)
	return session.Group("certs", "Operate the webhook's certificates", cmd)
}
