package check

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

type result string

const (
	passed result = "ok"
	warned result = "warning"
	failed result = "FAILED"
)

type finding struct {
	Check   string `json:"check"`
	Result  result `json:"result"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	Manual  string `json:"manual,omitempty"`
}

func (c *checker) pass(message string) {
	c.findings = append(c.findings, finding{Check: c.current.name, Result: passed, Message: message})
}

// passOtherwise passes the current check unless it has had a finding.
func (c *checker) passOtherwise(message string) {
	if !slices.ContainsFunc(c.findings, func(f finding) bool { return f.Check == c.current.name }) {
		c.pass(message)
	}
}

func (c *checker) warn(message, fix string) { c.add(warned, message, fix) }
func (c *checker) fail(message, fix string) { c.add(failed, message, fix) }

func (c *checker) add(verdict result, message, fix string) {
	c.findings = append(c.findings, finding{c.current.name, verdict, message, fix, "docs/" + c.current.remedy})
}

type report struct {
	Findings []finding `json:"findings"`
}

func (r report) Text(p *session.Page) {
	for _, f := range r.Findings {
		p.Row(string(f.Result), f.Check, f.Message)
		if f.Fix != "" {
			p.Row(" ", " ", "Fix: "+f.Fix)
		}
		if f.Manual != "" {
			p.Row(" ", " ", "See "+f.Manual)
		}
	}
}
