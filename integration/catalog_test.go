package integration

import (
	"testing"
	_ "unsafe" // for go:linkname

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// builtinCatalog is the one thing that these tests reach into. No test may fetch from a real bot's
// host, and the plugin should offer no way to change whom it trusts by default.
//
//go:linkname builtinCatalog github.com/caddy-web-bot-auth/webbotauth/verifier.decodedCatalog
var builtinCatalog func() []verifier.Bot

// withCatalog replaces the built-in bots by some on loopback, for a Caddy in this process.
func withCatalog(t *testing.T, bots ...verifier.Bot) {
	original := builtinCatalog
	if original == nil {
		t.Fatal("the package verifier no longer keeps its catalog in decodedCatalog")
	}
	builtinCatalog = func() []verifier.Bot { return bots }
	t.Cleanup(func() { builtinCatalog = original })
}
