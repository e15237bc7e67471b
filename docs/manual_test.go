// Package docs generates the reference of fields and commands, and checks the manual's links.
package docs

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/cli"
)

var update = flag.Bool("update", false, "rewrite the generated pages")

func requireCurrent(t *testing.T, file, text string) {
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o644))
	}
	stored, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, text, string(stored), "run `make generate`")
}

func cell(text string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "|", `\|`)
}

func sentence(text string) string {
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

func TestFields(t *testing.T) {
	page := "# Fields\n\nGenerated from `api/v1alpha1`. `kubectl explain` shows the same, and the status fields too.\n"
	// A type that is used twice is described once.
	described := map[string]string{}
	for _, plural := range []string{"shardingconfigs", "circuitbreakers", "cachefilters", "faultinjections"} {
		text, err := os.ReadFile("../manifests/crds/ctrlmesh.dev_" + plural + ".yaml")
		require.NoError(t, err)
		var crd apiextensionsv1.CustomResourceDefinition
		require.NoError(t, yaml.Unmarshal(text, &crd))
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		page += fmt.Sprintf("\n## %s\n\n| `spec.` | Value | Meaning |\n|---|---|---|\n", crd.Spec.Names.Kind)
		page += fieldRows(crd.Spec.Names.Kind, "", root.Properties["spec"], described)
	}
	requireCurrent(t, "fields.md", page)
}

func fieldRows(kind, prefix string, parent apiextensionsv1.JSONSchemaProps, described map[string]string) (rows string) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field, path := parent.Properties[name], prefix+name
		value := field
		if field.Items != nil {
			value, path = *field.Items.Schema, path+"[]"
		}
		facts := []string{value.Type}
		if _, isSelector := value.Properties["matchLabels"]; isSelector {
			facts, value.Properties = []string{"label selector"}, nil
		}
		for i, choice := range value.Enum {
			facts = append(facts[:i], "`"+strings.Trim(string(choice.Raw), `"`)+"`")
		}
		if field.Default != nil {
			facts = append(facts, "default `"+strings.Trim(string(field.Default.Raw), `"`)+"`")
		} else if slices.Contains(parent.Required, name) {
			facts = append(facts, "required")
		}
		if field.MaxItems != nil {
			facts = append(facts, fmt.Sprint("up to ", *field.MaxItems))
		}
		meaning := sentence(regexp.MustCompile(`(?i)^`+name+` (is |are )?`).ReplaceAllString(cell(field.Description), ""))
		if shape := fmt.Sprint(name, slices.Sorted(maps.Keys(value.Properties))); len(value.Properties) > 1 && described[shape] != "" {
			meaning, value.Properties = meaning+" As in a "+described[shape]+".", nil
		} else {
			described[shape] = kind
		}
		rows += fmt.Sprintf("| `%s` | %s | %s |\n", path, strings.Join(facts, ", "), meaning) + fieldRows(kind, path+".", value, described)
	}
	return rows
}

func TestCommands(t *testing.T) {
	page := "# Commands\n\nGenerated from the command's own help. [The `ctrlmesh` command](cli.md) says what they have in common.\n"
	var describe func(*cobra.Command)
	describe = func(command *cobra.Command) {
		for _, child := range command.Commands() {
			describe(child)
		}
		if command.HasSubCommands() {
			return
		}
		page += fmt.Sprintf("\n## %s\n\n`%s %s`\n\n%s\n", strings.TrimPrefix(command.CommandPath(), "ctrlmesh "),
			command.Parent().CommandPath(), command.Use, cmp.Or(command.Long, command.Short+"."))
		if flags := command.LocalFlags().FlagUsages(); flags != "" {
			page += "\n```\n" + flags + "```\n"
		}
	}
	describe(cli.Command(genericiooptions.NewTestIOStreamsDiscard()))
	requireCurrent(t, "commands.md", page)
}

func TestLinks(t *testing.T) {
	pages, err := filepath.Glob("*.md")
	require.NoError(t, err)
	recipes, err := filepath.Glob("../recipes/*/README.md")
	require.NoError(t, err)
	index, err := os.ReadFile("README.md")
	require.NoError(t, err)
	for _, page := range slices.Concat(pages, recipes, []string{"../README.md", "../CHANGELOG.md", "../recipes/README.md"}) {
		assert.True(t, filepath.Dir(page) != "." || page == "README.md" || bytes.Contains(index, []byte("("+page+")")), "the index lacks %s", page)
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(t, target), link[2], "%s links to %s", page, target)
			}
		}
	}
}

func anchors(t *testing.T, page string) (all []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(strings.ToLower(string(text)), -1) {
		all = append(all, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(heading[1], ""), " ", "-"))
	}
	return all
}
