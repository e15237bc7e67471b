// Command benchreport reads the output of go test -bench, prints each result beside its target, and draws them.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	chartPath := flag.String("chart", "", "write an SVG chart to this file")
	flag.Parse()
	if err := run(*chartPath); err != nil {
		fmt.Fprintln(os.Stderr, "benchreport:", err)
		os.Exit(1)
	}
}

func run(chartPath string) error {
	results, err := read(os.Stdin)
	if err != nil {
		return err
	}
	fmt.Print(table(results))
	if chartPath == "" {
		return nil
	}
	return os.WriteFile(chartPath, []byte(chart(results)), 0o644)
}
