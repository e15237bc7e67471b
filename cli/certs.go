package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/certs/rotation"
)

func (a *app) rotateCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use: "rotate", Short: "Replace the webhook's CA and certificate now, without failing a request", Args: cobra.NoArgs,
		RunE: a.connected(func(ctx context.Context, c *cluster, _ []string) error {
			namespace := c.meshNamespace(ctx)
			token, err := rotation.Request(ctx, c.clientset, namespace)
			if err != nil {
				return err
			}
			err = await(ctx, timeout, func() (string, error) {
				if done, err := rotation.Done(ctx, c.clientset, namespace, token); done || err != nil {
					return "", err
				}
				return "the request is stored, and the manager has not finished it: run `ctrlmesh check`", nil
			})
			if err != nil {
				return err
			}
			return a.done("The webhook has a new CA and certificate.")
		}),
	}
	addTimeout(cmd, &timeout, 2*time.Minute)
	return cmd
}
