package v1alpha1_test

import (
	"os"
	"testing"

	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

var env = testenv.New(testenv.WithCRDs())

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }
