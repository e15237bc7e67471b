package previewer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// ErrWouldChange makes the command exit with code 2.
var ErrWouldChange = errors.New("something would happen")

// Options are the flags of the commands that run copies.
type Options struct {
	timing
	allowOutbound bool
	// Files hold objects, whose namespace is ObjectNamespace unless they name one.
	Files           []string
	ObjectNamespace string
}

// AddTo adds the flags. files says what the files are for.
func (o *Options) AddTo(cmd *cobra.Command, files string) {
	cmd.Flags().DurationVar(&o.duration, "for", 0, "How long the copies run at most, in each round (default 1m, and up to 5m while one is still at work)")
	cmd.Flags().DurationVar(&o.quiet, "quiet-after", 10*time.Second, "End a round once no copy has done anything new for this long; 0 runs the whole time")
	cmd.Flags().BoolVar(&o.allowOutbound, "allow-outbound", false, "Let the copies call other systems, where they are not held back")
	cmd.Flags().StringArrayVarP(&o.Files, "filename", "f", nil, files+", or - for standard input; nothing is applied")
	cmd.Flags().StringVar(&o.ObjectNamespace, "object-namespace", "", "The namespace of objects that name none; by default the operator's")
}

// New returns a Previewer of the operator that KIND/NAME names.
func New(ctx context.Context, s *session.Session, o Options, workload string) (p *Previewer, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	p = &Previewer{Session: s, options: o, key: rand.Text()}
	if p.Resources, err = s.Catalog(); err != nil {
		return nil, err
	}
	if p.Workload, err = s.Workload(ctx, workload); err != nil {
		return nil, err
	}
	if p.Workload.Kind != "Deployment" && p.Workload.Kind != "StatefulSet" {
		return nil, fmt.Errorf("%s is neither a Deployment nor a StatefulSet", p.Workload)
	}
	return p, p.findToday(ctx)
}

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	var options Options
	var images, deletes []string
	cmd := &cobra.Command{
		Use: "preview KIND/NAME", Short: "Say what a change would make an operator do, without doing it",
		Long: "Say what a new version, an edited object, a delete or a config would make an operator do, by running copies that change nothing.\n" +
			"The exit code is 0 if nothing would happen, 2 if something would, and 1 if that could not be found out.",
		Example: "  ctrlmesh preview -n widget-system deployment/widget-operator --image example.com/widget:v2\n" +
			"  ctrlmesh preview -n widget-system deployment/widget-operator -f my-widget.yaml\n" +
			"  ctrlmesh preview -n widget-system deployment/widget-operator --delete widget/orders --object-namespace shop",
		Args: cobra.ExactArgs(1), ValidArgsFunction: s.Complete(session.DeploymentKind),
		RunE: s.Connected(func(ctx context.Context, args []string) error {
			p, err := New(ctx, s, options, args[0])
			if err != nil {
				return err
			}
			change, err := p.readChange(ctx, images, deletes)
			if err != nil {
				return err
			}
			result, err := p.Rehearse(ctx, change)
			if err != nil {
				return err
			}
			if err := s.Print(report{result, p.Resources, s.Format == session.FormatMarkdown}); err != nil {
				return err
			}
			if len(result.Findings) > 0 && len(result.Unrehearsed) == 0 {
				return ErrWouldChange
			}
			return result.Doubt()
		}),
	}
	options.AddTo(cmd, "A file with the changed workload, a ShardingConfig, CacheFilters or any other objects")
	cmd.Flags().StringArrayVar(&images, "image", nil, "A new image, as IMAGE or CONTAINER=IMAGE")
	cmd.Flags().StringArrayVar(&deletes, "delete", nil, "An object to delete, as KIND/NAME")
	return cmd
}
