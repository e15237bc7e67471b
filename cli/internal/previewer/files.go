package previewer

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// document is one object of the user's files.
type document struct {
	file string
	*unstructured.Unstructured
}

func (d document) String() string {
	return d.GetKind() + " " + strings.TrimPrefix(d.GetNamespace()+"/"+d.GetName(), "/")
}

// into refuses fields that the type lacks.
func (d document) into(typed client.Object) error {
	return runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(d.Object, typed, true)
}

func (p *Previewer) readFiles() (all []document, err error) {
	for _, file := range p.options.Files {
		objects, err := p.readFile(file)
		if err == nil && len(objects) == 0 {
			err = errors.New("it has no objects")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		for _, object := range objects {
			all = append(all, document{file, object})
		}
	}
	return all, nil
}

// readFile splits a file as kubectl does.
func (p *Previewer) readFile(file string) (objects []*unstructured.Unstructured, err error) {
	source := p.In
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		defer func() { _ = opened.Close() }()
		source = opened
	}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(source, unicode.BOMOverride(unicode.UTF8.NewDecoder()))))
	for number := 1; ; number++ {
		text, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		object := &unstructured.Unstructured{}
		switch err = cmp.Or(err, utilyaml.UnmarshalStrict(text, &object.Object)); {
		case err != nil:
		case object.IsList():
			err = object.EachListItem(func(item runtime.Object) error {
				objects = append(objects, item.(*unstructured.Unstructured))
				return nil
			})
		case len(object.Object) == 0:
		case object.GetKind() == "" || object.GetAPIVersion() == "":
			err = errors.New("it lacks kind or apiVersion")
		default:
			objects = append(objects, object)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}
