// Package cli is the ctrlmesh command. It talks only to the apiserver, with the user's own credentials.
//
// Results go to standard output, as text or JSON. Progress and warnings go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"ctrlmesh.dev/ctrlmesh/cli/internal/breaker"
	"ctrlmesh.dev/ctrlmesh/cli/internal/certs"
	"ctrlmesh.dev/ctrlmesh/cli/internal/check"
	"ctrlmesh.dev/ctrlmesh/cli/internal/hold"
	"ctrlmesh.dev/ctrlmesh/cli/internal/install"
	"ctrlmesh.dev/ctrlmesh/cli/internal/owner"
	"ctrlmesh.dev/ctrlmesh/cli/internal/pause"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/cli/internal/report"
	"ctrlmesh.dev/ctrlmesh/cli/internal/rollout"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/cli/internal/status"
	"ctrlmesh.dev/ctrlmesh/cli/internal/suggest"
	"ctrlmesh.dev/ctrlmesh/cli/internal/top"
	"ctrlmesh.dev/ctrlmesh/cli/internal/uninstall"
	"ctrlmesh.dev/ctrlmesh/cli/internal/version"
	"ctrlmesh.dev/ctrlmesh/cli/internal/writes"
)

// Run runs a command line, whose first word is the program's name, and returns the exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	root := Command(streams)
	program, args := strings.TrimSuffix(filepath.Base(args[0]), ".exe"), args[1:]
	if strings.HasPrefix(program, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ctrlmesh"}
	}
	// kubectl completes a plugin's arguments by running a program of this name.
	if program == "kubectl_complete-ctrlmesh" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, previewer.ErrWouldChange) {
		return 2
	}
	if meta.IsNoMatchError(err) {
		err = fmt.Errorf("the mesh is not installed in this cluster: run `ctrlmesh install` (%w)", err)
	}
	root.PrintErrln("error:", session.PrintableLines(err.Error()))
	return 1
}

// Command returns the tree of commands.
func Command(streams genericiooptions.IOStreams) *cobra.Command {
	s := &session.Session{IOStreams: streams, Flags: genericclioptions.NewConfigFlags(true), Format: session.FormatText}
	root := &cobra.Command{
		Use:           "ctrlmesh",
		Short:         "Install, inspect and steer ControllerMesh",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if s.Format == session.FormatMarkdown && cmd.Name() != "preview" {
				return errors.New("only a preview has markdown: write text or json")
			}
			return nil
		},
	}
	root.SetIn(s.In)
	root.SetOut(s.Out)
	root.SetErr(s.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	s.Flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VarP(&s.Format, "output", "o", "Output format: text or json, or for a preview markdown")
	// These fail only for a flag that does not exist.
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	_ = root.RegisterFlagCompletionFunc("namespace", s.Complete(session.NamespaceKind))
	root.AddCommand(
		install.Command(s), uninstall.Command(s), check.Command(s), suggest.Command(s), previewer.Command(s), status.Command(s), owner.Command(s),
		top.Command(s), version.Command(s), rollout.Command(s), breaker.Command(s), certs.Command(s), report.Command(s), hold.Command(s),
	)
	root.AddCommand(slices.Concat(pause.Commands(s), writes.Commands(s))...)
	return root
}
