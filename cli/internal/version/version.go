// Package version is `ctrlmesh version`.
package version

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/version"
)

type versionReport struct {
	Client string `json:"client"`
	session.Images
}

func (r versionReport) Text(p *session.Page) {
	p.Row("Client:", r.Client)
	if r.Manager != "" {
		p.Row("Manager:", r.Manager)
		p.Row("New sidecars:", r.Proxy)
	}
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var clientOnly bool
	cmd := &cobra.Command{
		Use: "version", Short: "Show this command's version and the mesh's images", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := versionReport{Client: version.String()}
			if !clientOnly {
				var err error
				if r.Images, err = c.installedImages(cmd.Context()); err != nil {
					c.Say("warning: cannot tell the mesh's version: %v", err)
				}
			}
			return c.Print(r)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Do not ask the cluster")
	return cmd
}

func (c *command) installedImages(ctx context.Context) (session.Images, error) {
	if err := c.Connect(); err != nil {
		return session.Images{}, err
	}
	manager, err := c.Manager(ctx)
	if err != nil {
		return session.Images{}, err
	}
	if manager == nil {
		return session.Images{}, errors.New("it is not installed")
	}
	return session.ImagesOf(manager), nil
}
