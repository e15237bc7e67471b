package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
)

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if *f = format(strings.ToLower(value)); *f != formatText && *f != formatJSON {
		return errors.New("write text or json")
	}
	return nil
}

// report is a command's result. Its exported fields are its JSON.
type report interface{ text(p *page) }

func (a *app) print(r report) error {
	if a.format == formatJSON {
		encoder := json.NewEncoder(a.Out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	_, err := a.Out.Write(render(r))
	return err
}

func render(r report) []byte {
	var text bytes.Buffer
	p := page{tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)}
	r.text(&p)
	_ = p.w.Flush() // a Buffer takes every write
	return text.Bytes()
}

// say tells the user of progress or trouble.
func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintf(a.ErrOut, format+"\n", args...) // there is nowhere else to report to
}

// page lines adjacent rows up in columns.
type page struct{ w *tabwriter.Writer }

func (p *page) line(format string, args ...any) {
	_, _ = fmt.Fprintln(p.w, printable(fmt.Sprintf(format, args...)))
}

func (p *page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(printable(cell), "-")
	}
	_, _ = fmt.Fprintln(p.w, strings.Join(cells, "\t"))
}

// printable keeps text that a pod wrote from breaking a table or steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// outcome is the report of a command that changes something.
type outcome struct {
	Message string `json:"message"`
}

func (o outcome) text(p *page) { p.line("%s", o.Message) }

func (a *app) done(format string, args ...any) error {
	return a.print(outcome{fmt.Sprintf(format, args...)})
}

// printableLines is printable for an error, which may quote a pod's log.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return strings.Join(lines, "\n")
}
