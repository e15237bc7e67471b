// Package e2e tests the mesh in real pods. The tests have the build tag e2e: run them with "make e2e".
package e2e
