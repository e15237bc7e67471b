// Package cli is the ctrlmesh command. It talks only to the apiserver, with the user's own credentials.
//
// Results go to standard output, as text or JSON. Progress and warnings go to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
)

// app is what all commands share.
type app struct {
	genericiooptions.IOStreams
	flags  *genericclioptions.ConfigFlags
	format format
}

// Run runs a command line, whose first word is the program's name, and returns the exit code.
func Run(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	a := &app{IOStreams: streams, flags: genericclioptions.NewConfigFlags(true), format: formatText}
	root := a.rootCommand()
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
	if errors.Is(err, errWouldChange) {
		return 2
	}
	if meta.IsNoMatchError(err) {
		err = fmt.Errorf("the mesh is not installed in this cluster: run `ctrlmesh install` (%w)", err)
	}
	a.say("error: %s", printableLines(err.Error()))
	return 1
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ctrlmesh",
		Short:         "Install, inspect and steer ControllerMesh",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	a.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().VarP(&a.format, "output", "o", "Output format: text or json")
	// These fail only for a flag that does not exist.
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	_ = root.RegisterFlagCompletionFunc("namespace", a.complete(namespaceKind))
	root.AddCommand(
		a.installCommand(), a.uninstallCommand(), a.checkCommand(), a.suggestCommand(), a.previewCommand(),
		a.statusCommand(), a.ownerCommand(), a.topCommand(), a.versionCommand(),
		group("rollout", "Follow and steer a shard-by-shard rollout", a.rolloutStatusCommand(), a.promoteCommand(), a.pauseCommand(), a.resumeCommand()),
		group("breaker", "Operate circuit breakers", a.resetCommand()),
		group("certs", "Operate the webhook's certificates", a.rotateCommand()),
	)
	return root
}

// group makes a parent command that refuses a misspelt child, where cobra would print help and succeed.
func group(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

// connected adapts a command's body that needs the cluster.
func (a *app) connected(run func(ctx context.Context, c *cluster, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, args)
	}
}
