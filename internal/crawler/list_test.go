package crawler

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

func TestEmptiedFileProvesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "list.txt")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(listed)
	list := testbot.Must(OpenList(fetch.NewFetcher(fetch.Options{}), path, day))
	crawler, client := Crawler{Lists: []*List{list}}, address.Client{Addr: netip.MustParseAddr(listed)}
	if evidence, failure := crawler.Prove(t.Context(), client); evidence != Listed {
		t.Fatalf("at first: %+v", failure)
	}
	write("")
	if err := list.Refresh(t.Context()); err == nil {
		t.Error("the empty file was read as a list")
	}
	if evidence, failure := crawler.Prove(t.Context(), client); evidence != None || failure.Reason != reason.AddressesUnavailable {
		t.Errorf("got %v, %+v", evidence, failure)
	}
}
