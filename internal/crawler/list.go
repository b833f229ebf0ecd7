package crawler

import (
	"context"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
)

// MaxListBytes is the size of the largest address list.
const MaxListBytes = 4 << 20

// maxStale is how long past its freshness a list that cannot be fetched still proves addresses.
const maxStale = 7 * 24 * time.Hour

// List is a bot's address list, at a URL or in a file.
type List = fetch.Document[address.Ranges]

var (
	fetchedList = newKind(address.ParseFetched, false)
	fileList    = newKind(address.ParseFile, true)
)

func newKind(parse func([]byte) (*address.Ranges, error), revocable bool) *fetch.Kind[address.Ranges] {
	return &fetch.Kind[address.Ranges]{
		Noun: "addresses", Limit: MaxListBytes, Parse: parse, Skipped: (*address.Ranges).Skipped, Stored: true,
		Accept:   func(string) string { return "application/json, text/plain;q=0.9, */*;q=0.1" },
		MinFresh: time.Hour, DefaultFresh: time.Hour, MaxFresh: 24 * time.Hour, MaxStale: maxStale, Revocable: revocable,
		Redirects: 3, RedirectFix: "name that URL in addresses instead",
	}
}

// OpenList reads a file now. A URL is fetched when it is first used, and kept fresh until idle after
// its last use.
func OpenList(f *fetch.Fetcher, source string, idle time.Duration) (*List, error) {
	if agents.IsURL(source) {
		return fetch.Open(f, fetchedList, source, idle)
	}
	return fetch.Open(f, fileList, source, fetch.Forever)
}

// noWait makes a call answer at once, from what is cached.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// current waits for a list's first fetch, but not for the retries of one that is failing.
func current(ctx context.Context, list *List) fetch.Status[address.Ranges] {
	lastGood, err := list.Latest()
	if err == nil {
		return list.Get(ctx)
	}
	status := list.Get(noWait)
	// The retries stop while the bot stays away, and its next request does not wait for one.
	status.Usable = lastGood != nil && status.Value != nil && time.Since(status.FreshUntil) < maxStale
	return status
}
