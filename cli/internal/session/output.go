package session

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
)

// Format is the value of --output.
type Format string

const (
	FormatText Format = "text"
	FormatJSON Format = "json"
	// FormatMarkdown is for previews only.
	FormatMarkdown Format = "markdown"
)

func (f *Format) String() string { return string(*f) }
func (f *Format) Type() string   { return "format" }

func (f *Format) Set(value string) error {
	if *f = Format(strings.ToLower(value)); *f != FormatText && *f != FormatJSON && *f != FormatMarkdown {
		return errors.New("write text or json, or for a preview markdown")
	}
	return nil
}

// Report is a command's result. Its exported fields are its JSON.
type Report interface{ Text(p *Page) }

func (c *Session) Print(r Report) error {
	if c.Format == FormatJSON {
		encoder := json.NewEncoder(c.Out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(r)
	}
	_, err := c.Out.Write(Render(r))
	return err
}

func Render(r Report) []byte {
	var text bytes.Buffer
	p := Page{tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)}
	r.Text(&p)
	_ = p.w.Flush() // a Buffer takes every write
	return text.Bytes()
}

// Say tells the user of progress or trouble.
func (c *Session) Say(format string, args ...any) {
	_, _ = fmt.Fprintf(c.ErrOut, format+"\n", args...) // there is nowhere else to report to
}

// Page lines adjacent rows up in columns.
type Page struct{ w *tabwriter.Writer }

func (p *Page) Line(format string, args ...any) {
	_, _ = fmt.Fprintln(p.w, Printable(fmt.Sprintf(format, args...)))
}

func (p *Page) Row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(Printable(cell), "-")
	}
	_, _ = fmt.Fprintln(p.w, strings.Join(cells, "\t"))
}

// Printable keeps text that a pod wrote from breaking a table or steering the terminal.
func Printable(text string) string {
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

func (o outcome) Text(p *Page) { p.Line("%s", o.Message) }

func (c *Session) Done(format string, args ...any) error {
	return c.Print(outcome{fmt.Sprintf(format, args...)})
}

// PrintableLines is printable for an error, which may quote a pod's log.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

// FirstOf names a few of many.
func FirstOf(names []string) string {
	const namedAtMost = 20
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > namedAtMost {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedAtMost], ", "), len(names)-namedAtMost)
	}
	return strings.Join(names, ", ")
}
