package integration

import (
	"encoding/json"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/catalog"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// withCatalog replaces the built-in bots by some on loopback.
func withCatalog(t testing.TB, bots ...verifier.Bot) {
	original := catalog.JSON
	catalog.JSON = string(testbot.Must(json.Marshal(bots)))
	t.Cleanup(func() { catalog.JSON = original })
}
