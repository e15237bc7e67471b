// Command ctrlmesh-proxy is what the webhook injects into a pod: "init" redirects its connections, "run" is the sidecar, and
// "probe" is the sidecar's startup probe. "preview" is the sidecar of a copy that `ctrlmesh preview` has made.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"

	"ctrlmesh.dev/ctrlmesh/initcontainer"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/version"
	"ctrlmesh.dev/ctrlmesh/proxy"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "ctrlmesh-proxy:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 || !slices.Contains([]string{"init", "run", "preview", "probe"}, args[0]) {
		return errors.New("usage: ctrlmesh-proxy init | run [flags] | preview [flags] | probe")
	}
	var copySpec *preview.Spec
	if text := os.Getenv(preview.Env); text != "" || args[0] == "preview" {
		var err error
		if copySpec, err = preview.ParseSpec(text); err != nil {
			return err
		}
	}
	if args[0] == "run" || args[0] == "preview" {
		return run(ctx, args[1:], copySpec)
	}
	pod, err := podspec.LoadRuntime(os.Getenv)
	if err != nil {
		return err
	}
	if args[0] == "probe" {
		ctx, cancel := context.WithTimeout(ctx, podspec.ProbeWait)
		defer cancel()
		return proxy.AwaitStartup(ctx, net.JoinHostPort("127.0.0.1", strconv.Itoa(int(pod.Ports.Admin()))))
	}
	if err := initcontainer.Run(ctx, pod, os.Stdout); err != nil || copySpec == nil || copySpec.AllowOutbound {
		return err
	}
	return initcontainer.Isolate(pod)
}

func run(ctx context.Context, args []string, copySpec *preview.Spec) error {
	flags := flag.NewFlagSet("ctrlmesh-proxy run", flag.ExitOnError)
	root := flags.String("root", "/", "the folder under which the pod's volumes are mounted")
	var level slog.Level
	flags.TextVar(&level, "log-level", slog.LevelInfo, "debug, info, warn or error")
	if err := flags.Parse(args); err != nil {
		return err
	}
	pod, err := podspec.LoadRuntime(os.Getenv)
	if err != nil {
		return err
	}
	opts, err := proxy.PodOptions(pod, *root)
	if err != nil {
		return err
	}
	if opts.Filters, err = rules.DecodeFilters(os.Getenv(rules.FiltersEnv)); err != nil {
		return err
	}
	tuneRuntime()
	opts.Log = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	opts.Version, opts.Preview = version.String(), copySpec

	sidecar, err := proxy.Listen(opts)
	if err != nil {
		return err
	}
	opts.Log.Info("Waiting for this pod's rules", "version", opts.Version, "apiserver", pod.APIServer)
	return sidecar.Run(ctx)
}

// tuneRuntime suits Go to a small process that mostly waits, unless the environment says otherwise.
func tuneRuntime() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1) // Goroutines then hand over without waking another thread.
	}
	if os.Getenv("GOGC") == "" && os.Getenv(preview.Env) != "" {
		debug.SetGCPercent(70)          // The heap is mostly the overlay, which stays.
		debug.SetMemoryLimit(100 << 20) // That must fit into the least limit that a sidecar gets.
	} else if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40) // The heap is mostly buffers, which are quick to collect.
	}
}
