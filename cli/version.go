package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/internal/version"
)

type versionReport struct {
	Client string `json:"client"`
	images
}

func (r versionReport) text(p *page) {
	p.row("Client:", r.Client)
	if r.Manager != "" {
		p.row("Manager:", r.Manager)
		p.row("New sidecars:", r.Proxy)
	}
}

func (a *app) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use: "version", Short: "Show this command's version and the mesh's images", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := versionReport{Client: version.String()}
			if !clientOnly {
				var err error
				if r.images, err = a.installedImages(cmd.Context()); err != nil {
					a.say("warning: cannot tell the mesh's version: %v", err)
				}
			}
			return a.print(r)
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Do not ask the cluster")
	return cmd
}

func (a *app) installedImages(ctx context.Context) (images, error) {
	c, err := a.connect()
	if err != nil {
		return images{}, err
	}
	manager, err := c.manager(ctx)
	if err != nil {
		return images{}, err
	}
	if manager == nil {
		return images{}, errors.New("it is not installed")
	}
	return imagesOf(manager), nil
}
