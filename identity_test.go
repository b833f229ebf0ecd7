package webbotauth

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Caddy drops some of these spellings itself, unless it is told to keep them, so no request through
// it would show that the handler does.
func TestEverySpellingOfAnIdentityHeaderIsRemoved(t *testing.T) {
	forged := func() http.Header {
		return http.Header{"X-Bot-Name": {"a"}, "X_bot_name": {"a"}, "X.bot.name": {"a"}, "X-Bottle": {"a"}}
	}
	r := &http.Request{Header: forged(), Trailer: forged(), Body: http.NoBody}
	newIdentityHeaders(defaultIdentityPrefix).replace(r, &verifier.Verdict{})
	if got, want := fmt.Sprint(r.Header, r.Trailer), "map[X-Bot-Status:[unsigned] X-Bottle:[a]] map[X-Bottle:[a]]"; got != want {
		t.Errorf("the header and the trailer are %s, want %s", got, want)
	}
}
