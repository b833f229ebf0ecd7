// Package testenv finds what some tests need from outside the repository. Where it is missing the
// test is skipped, except in CI, where it fails.
package testenv

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Missing skips the test, or fails it in CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("WEBBOTAUTH_CI") != "" {
		t.Fatalf("CI must provide %s", what)
	}
	t.Skipf("needs %s", what)
}

// Program returns the path of a program on PATH.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Path returns the file or folder that an environment variable names.
func Path(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if _, err := os.Stat(path); err != nil {
		Missing(t, variable)
	}
	return path
}

// Vector returns a file of other people's test vectors.
func Vector(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(Path(t, "WEBBOTAUTH_VECTORS"), name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// JSONVector decodes a [Vector].
func JSONVector[T any](t testing.TB, name string) (value T) {
	t.Helper()
	if err := json.Unmarshal(Vector(t, name), &value); err != nil {
		t.Fatal(err)
	}
	return value
}
