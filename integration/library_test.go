package integration

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// userEnviron is the environment from before TestMain moves the folder where go keeps its settings.
var userEnviron = os.Environ()

// buildOutside builds a program in a module of its own, with no network. The module starts from this
// one's requirements, since those are sure to be in the module cache.
func buildOutside(t *testing.T, source string) (binary string) {
	t.Helper()
	slow(t)
	dir := t.TempDir()
	for name, text := range map[string]string{"main.go": source, "go.mod": readText("go.mod"), "go.sum": readText("go.sum")} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	binary = filepath.Join(dir, "hello.exe")
	for _, args := range [][]string{
		{"mod", "edit", "-module=hello", "-replace=github.com/caddy-web-bot-auth/webbotauth=" + testbot.Must(filepath.Abs(repository))},
		{"build", "-mod=mod", "-buildvcs=false", "-o", binary},
	} {
		cmd := exec.CommandContext(t.Context(), testenv.Program(t, "go"), args...)
		cmd.Dir, cmd.Env = dir, slices.Concat(userEnviron, []string{"GOWORK=off", "GOPROXY=off"})
		outputOf(t, cmd)
	}
	return binary
}

// linksModulesOf reports whether a binary holds any module of this GitHub organisation.
func linksModulesOf(binary, organisation string) bool {
	return slices.ContainsFunc(testbot.Must(buildinfo.ReadFile(binary)).Deps, func(module *debug.Module) bool {
		return strings.HasPrefix(module.Path, "github.com/"+organisation+"/")
	})
}

func TestLibraryProgramVerifiesOverTLS(t *testing.T) {
	source := exampleIn(t, "go", "A complete program", "go")
	_, body, _ := strings.Cut(source, "\nfunc main() {\n")
	if lines := strings.Count(body, "\n") + 1; lines >= 20 {
		t.Errorf("main has %d lines", lines)
	}
	binary := buildOutside(t, source)
	equal(t, "links Caddy", linksModulesOf(binary, "caddyserver"), false)
	equal(t, "links Redis", linksModulesOf(binary, "redis"), false)

	r, key := newRig(t), testbot.NewKey()
	certificate := testbot.Bundle(ca.Server("example.com", "b.test"))
	r.write("cert.pem", certificate)
	r.write("key.pem", certificate)
	r.write("bot.json", []byte(testbot.Set(key.JWK())))
	server := exec.CommandContext(t.Context(), binary, "-listen", fmt.Sprint("127.0.0.1:", r.https))
	server.Dir, server.Stderr = r.dir, t.Output()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context has killed it
	if err := testbot.AwaitPort(r.https); err != nil {
		t.Fatal(err)
	}

	const site = "https://example.com/"
	signed := r.do(testbot.NewSignature(key, "").Apply(get(site)))
	equal(t, "a signed request", signed.body, "verified name=me reason=\n")
	equal(t, "its Cache-Control", signed.header.Get("Cache-Control"), "private")
	equal(t, "a person", r.do(get(site)).body, "unsigned name= reason=\n")

	forged := testbot.NewSignature(testbot.NewKey(), "").Param("keyid", key.Thumbprint).Apply(get(site))
	equal(t, "a forgery", r.do(forged).body, "invalid name= reason=bad_signature\n")
	elsewhere := testbot.NewSignature(key, "").Apply(get("https://b.test/"))
	equal(t, "another site's signature", r.do(elsewhere).body, "unverified name= reason=unknown_authority\n")
}

func TestLibraryProgramWithRedisBuilds(t *testing.T) {
	binary := buildOutside(t, exampleIn(t, "go", "Share nonces through Redis", "go"))
	equal(t, "links Caddy", linksModulesOf(binary, "caddyserver"), false)
	equal(t, "links Redis", linksModulesOf(binary, "redis"), true)
}
