package status

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

func add(to *Failures, f Failure) { to.Add("bot", f.Reason, f.Time, func() Failure { return f }) }

func TestImpostorsDoNotHideOtherFailures(t *testing.T) {
	var failures Failures
	add(&failures, Failure{Time: time.Unix(0, 0), Reason: reason.Expired})
	var flood sync.WaitGroup
	for range 4 {
		flood.Go(func() {
			for range 1000 {
				add(&failures, Failure{Time: time.Unix(1, 0), Reason: reason.Impostor})
			}
		})
	}
	flood.Wait()
	add(&failures, Failure{Time: time.Unix(2, 0), Reason: reason.Impostor, Path: "/last"})
	got := failures.Of("bot")
	if len(got) != failuresKept+1 || got[0].Path != "/last" || got[failuresKept].Reason != reason.Expired || failures.Of("other") != nil {
		t.Errorf("got %+v", got)
	}
}

func TestFailureIsShortAndSafeInATerminal(t *testing.T) {
	var failures Failures
	add(&failures, Failure{
		Reason: reason.Malformed, Detail: `"http://a.example/k?token=secret" is wrong`, Host: "\x1b[2J\tx\n", Path: "/" + strings.Repeat("é", 1000),
	})
	var out strings.Builder
	table := newTable(&out)
	(&Status{Bots: []Bot{{Name: "bot", Failures: failures.Of("bot")}}}).details(table)
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}
	text := out.String()
	if len(text) > 600 || !utf8.ValidString(text) || strings.Contains(text, "secret") || !strings.Contains(text, `\x1b[2J\tx\n/é`) {
		t.Errorf("got:\n%s", text)
	}
}

func TestMemoryStoreIsFullOnceAShareIs(t *testing.T) {
	store := MemoryStore(verifier.Usage{NonceShares: []verifier.NonceShare{
		{Bot: "bot", Held: 1, Limit: 8}, {Agent: "a", Held: 3, Limit: 3}, {Agent: "b", Held: 1, Limit: 3}, {Held: 1, Limit: 2},
	}})
	if got, want := fmt.Sprint(store.State, store.Shares), "full[{(registry) 3 3} {(discovered) 1 2} {bot 1 8}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func BenchmarkAddFailure(b *testing.B) {
	var failures Failures
	for b.Loop() {
		add(&failures, Failure{Time: time.Now(), Reason: reason.Impostor, Detail: "the address is not one of the bot's", Host: "example.com", Path: "/page"})
	}
}
