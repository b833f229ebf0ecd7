//go:build soak && unix

package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/digest"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keyset"
	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
)

// These tests try each limit in docs/security.md at or just below it, and at ten times it.

func TestSoakRequestLimits(t *testing.T) {
	capMemory(t)
	r, bot := newRig(t), newBot(t)
	r.global = "servers {\nmax_header_size 1MB\n}"
	r.spawn(verdictSite("agent bot " + bot.URL))
	for times, want := range map[int][3]string{1: {"verified", "verified", "verified"}, 10: {"malformed", "malformed", "body_too_large"}} {
		r.expect(want[0], bot.Signature().Param("nonce", strings.Repeat("n", times*8<<10-300)).Apply(home()))
		r.expect(want[0], testbot.NewSignature(bot.Key, `"`+(bot.ID() + "?" + strings.Repeat("q", times*2048))[:times*2048]+`"`).Apply(home()))

		req, s := home(), bot.Signature()
		for i := range times*64 - 2 {
			req.Header.Set(fmt.Sprint("h", i), "v")
			s.Cover(fmt.Sprint("h", i))
		}
		r.expect(want[1], s.Apply(req))
		r.expect(want[2], withDigest(bot.Signature(), "https://a.test/", strings.Repeat("x", times*10<<20)))

		req = home()
		for i := range times*4 - 1 {
			req.Header.Add("Signature-Input", fmt.Sprintf(`s%d=();tag="web-bot-auth"`, i))
		}
		equal(t, "the last signature counts", r.verdict(bot.Signature().Apply(req)).Verified, times == 1)
	}
}

func TestSoakDocumentLimits(t *testing.T) {
	capMemory(t)
	for times, want := range map[int]string{1: "verified", 10: "directory_unavailable"} {
		r, listed := newRig(t), newBot(t)
		padded := func(text string, size int) string { return text + strings.Repeat(" ", times*size-len(text)) }
		var entries strings.Builder
		for i := range times*agents.MaxRegistryEntries - 1 {
			fmt.Fprintf(&entries, "%s/%d\n", listed.URL, i)
		}
		for option, documents := range map[string][]string{
			"agent bot " + listed.URL + " {\nkeys_url %s\n}": {
				padded(listed.Key.JWK(), keys.MaxSetBytes), testbot.Set(slices.Repeat([]string{listed.Key.JWK()}, times*keys.MaxKeys)...),
			},
			"registry %s": {padded(listed.URL, agents.MaxRegistryBytes), entries.String() + listed.URL},
		} {
			for _, document := range documents {
				host := newBot(t)
				host.Publish(document)
				r.keystoreOpts = "allow_networks 127.0.0.1"
				r.spawn(verdictSite(fmt.Sprintf(option, host.URL)))
				r.expect(want, listed.Signature().Apply(home()))
				r.kill()
			}
		}
	}
}

// TestSoakBodyBudget has agents send all but the end of 8 MiB bodies, until all have got that far.
func TestSoakBodyBudget(t *testing.T) {
	capMemory(t)
	r, bot, body := newRig(t), newBot(t), strings.Repeat("x", 8<<20-1)
	var options strings.Builder
	for i := range 8 {
		fmt.Fprintf(&options, "agent bot%d %s/%[1]d\n", i, bot.URL)
	}
	r.spawn(fmt.Sprintf("https://a.test {\nimport tls\nweb_bot_auth {\n%s}\nreverse_proxy %s {\nheader_up Outcome {http.webbotauth.status}\n}\n}", &options,
		upstream(t, func(w http.ResponseWriter, req *http.Request) {
			n, _ := io.Copy(io.Discard, req.Body)
			fmt.Fprint(w, req.Header.Get("Outcome"), n == int64(len(body)))
		})))
	field := sha256Field(body)
	for _, test := range []struct{ agents, bodies, budget int }{
		{1, 8, digest.MaxShare}, {1, 80, digest.MaxShare}, {4, 32, digest.MaxBuffered}, {8, 320, digest.MaxBuffered},
	} {
		var sending sync.WaitGroup
		sending.Add(test.bodies)
		held := sync.OnceValue(func() float64 { return r.metric("buffered_body_bytes") })
		outcomes := concurrently(test.bodies, func(i int) string {
			s := testbot.NewSignature(bot.Key, fmt.Sprintf(`"%s/%d"`, bot.URL, i%test.agents)).Cover("content-digest")
			w, finish := r.streaming(s.Apply(request("POST", "https://a.test/", nil, "Content-Digest", field)), len(body))
			_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), int64(len(body)-1)))
			sending.Done()
			sending.Wait()
			held()
			fmt.Fprint(w, "x")
			return finish().body
		})
		t.Logf("%+v: %s, holding %.0f MiB", test, outcomes, held()/(1<<20))
		if over := test.bodies*len(body) > test.budget; held() > float64(test.budget) || strings.Contains(outcomes, "false") || strings.Contains(outcomes, "unverified") != over {
			t.Error("the budget was not kept, or a body was lost")
		}
	}
}

// The last two limits would take hours to reach through HTTP, so they are tried on the stores themselves.

func TestSoakNonceLimit(t *testing.T) {
	capMemory(t)
	before, now, recorded := testenv.LiveHeap(), time.Now(), 0
	store := replay.NewMemory(replay.Capacity)
	record := func(i int) error {
		share := replay.Share{Class: replay.Named, Name: []string{"a", "b"}[i%2]}
		return store.Record(t.Context(), &replay.Use{Nonce: replay.NewNonce("", strconv.Itoa(i)), Share: share, Created: now, Expires: now.Add(time.Hour), Now: now})
	}
	for i := range 10 * replay.Capacity {
		if record(i) == nil {
			recorded++
		} else if i < replay.Capacity {
			t.Fatalf("nonce %d was refused", i)
		}
	}
	size := testenv.LiveHeap() - before
	t.Logf("%d nonces in %d MiB", recorded, size>>20)
	if err := record(0); recorded != replay.Capacity || size > 200<<20 || !errors.Is(err, replay.ErrReplayed) {
		t.Errorf("the first nonce then gave %v", err)
	}
}

// everywhere answers every fetch with one key set, after a second.
type everywhere string

func (body everywhere) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	w := httptest.NewRecorder()
	_, _ = w.WriteString(string(body))
	return w.Result(), nil
}

func TestSoakDiscoveryLimits(t *testing.T) {
	capMemory(t)
	key := testbot.NewKey()
	for _, test := range []struct{ urls, padding, atOnce int }{
		{keyset.MaxDiscovered, 0, 32}, {10 * keyset.MaxDiscovered, 0, 32}, {10 * 256, keys.MaxSetBytes - 200, 32}, {320, 0, 320},
	} {
		synctest.Test(t, func(t *testing.T) {
			fetcher := fetch.NewFetcher(fetch.Options{Transport: everywhere(key.JWK() + strings.Repeat(" ", test.padding))})
			pool, before := keyset.Discovered(fetcher), testenv.LiveHeap()
			for first := 0; first < test.urls; first += test.atOnce {
				n := min(test.atOnce, test.urls-first)
				got := concurrently(n, func(i int) string {
					_, err := pool.Find(t.Context(), testbot.Must(agents.Parse(fmt.Sprintf("https://bot%d.example", first+i))), keyset.Query{KeyID: key.Thumbprint, Client: netip.AddrFrom4([4]byte{1, byte(first >> 16), byte(first >> 8), byte(first + i)})})
					return fmt.Sprint(err)
				})
				if !strings.HasPrefix(got, fmt.Sprint("map[<nil>:", min(n, 32))) {
					t.Fatal(got)
				}
			}
			size, cached := testenv.LiveHeap()-before, pool.Len()
			t.Logf("%+v: %d sets in %d MiB", test, cached, size>>20)
			if cached > keyset.MaxDiscovered || size > keyset.MaxDiscoveredBytes || (test.urls == keyset.MaxDiscovered && cached != test.urls) {
				t.Error("the cache is not at its limit")
			}
		})
	}
}
