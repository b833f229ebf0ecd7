package keyset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestConcurrentLookupsShareAFetch(t *testing.T) {
	inWorld(t, func(w *world) {
		// The client that starts the fetch disconnects.
		ctx, cancel := context.WithCancel(w.t.Context())
		cancel()
		if _, err := Find(ctx, w.set, Query{KeyID: keyA.Thumbprint}); !errors.Is(err, ErrUnavailable) {
			w.t.Errorf("got %v", err)
		}
		var lookups sync.WaitGroup
		for range 1000 {
			lookups.Go(func() { w.expect(keyA, nil, latency) })
		}
		lookups.Wait()
		w.expectFetches(1, 1)
	})
}

func TestNoLookupWaitsThroughRotationAndOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect(keyA, nil, latency)
		w.publish(keyA, keyB)
		w.run(10*time.Minute, time.Hour, func() { w.expect(keyA, nil, 0) })
		w.expectFetches(10, 15)

		w.publish(keyB)
		w.run(time.Minute, time.Hour, func() { w.expect(keyB, nil, 0) })
		w.expect(keyA, ErrUnknownKey, latency)

		w.handle(nil)
		w.run(time.Hour, time.Hour, func() { w.expect(keyB, nil, 0) })
		w.publish(keyB)
		w.run(6*time.Minute, time.Hour, func() { w.expect(keyB, nil, 0) })
		if logs := w.log(); len(logs) != 2 || !strings.Contains(logs[0], `msg="directory is failing"`) || !strings.Contains(logs[1], `msg="directory has recovered"`) {
			w.t.Errorf("got log %v", logs)
		}
	})
}

func TestUnknownKeyRefetchIsThrottled(t *testing.T) {
	inWorld(t, func(w *world) {
		w.answer(http.StatusOK, testbot.Set(keyA.JWK()))
		w.expect(keyB, ErrUnknownKey, latency)
		w.answer(http.StatusOK, testbot.Set(keyB.JWK()))
		w.run(30*time.Second-fetch.Tick, fetch.Forever, func() { w.expect(keyB, ErrUnknownKey, 0) })
		time.Sleep(fetch.Tick)
		w.expect(keyB, nil, latency)
		w.expect(keyA, ErrUnknownKey, 0)
		w.expectFetches(2, 2)
	})
}

func TestStaleUseEndsAfterADay(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect(keyA, nil, latency)
		w.answer(http.StatusInternalServerError, "")
		w.run(maxStale+time.Minute-2*fetch.Tick, fetch.Forever, nil)
		w.expect(keyA, nil, 0)
		w.expectFetches(24*12, 24*17)
		w.run(2*fetch.Tick, fetch.Forever, nil)
		if _, err := Find(w.t.Context(), w.set, Query{KeyID: keyA.Thumbprint}); !errors.Is(err, ErrUnavailable) {
			w.t.Errorf("got %v", err)
		}
	})
}

func TestStaleUseNeedsARecentFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect(keyA, nil, latency)
		time.Sleep(time.Hour)
		w.answer(http.StatusInternalServerError, "")
		w.expect(keyA, nil, latency)
		w.expect(keyB, ErrUnavailable, 0)

		w.publish(keyB)
		time.Sleep(time.Hour)
		w.expect(keyA, ErrUnknownKey, latency)
	})
}

func TestOnlyAKeySetReplacesAKeySet(t *testing.T) {
	for _, test := range []struct {
		status int
		body   string
		want   error
	}{
		{200, `{"error":"busy"}`, nil}, {200, "<html>", nil}, {404, `{"keys":[]}`, nil}, {203, `{"keys":[]}`, nil},
		{200, `{"keys":[]}`, ErrUnknownKey}, {200, keyB.JWK(), ErrUnknownKey},
	} {
		inWorld(t, func(w *world) {
			w.expect(keyA, nil, latency)
			w.answer(test.status, test.body)
			time.Sleep(time.Minute)
			w.expect(keyA, test.want, latency)
		})
	}
}

func TestBackoff(t *testing.T) {
	for retryAfter, want := range map[string]time.Duration{"": 2 * time.Second, "100": 100 * time.Second, "86400": 5 * time.Minute, "Sat, 01 Jan 2000 00:02:00 GMT": 2*time.Minute - latency} {
		inWorld(t, func(w *world) {
			w.answer(http.StatusServiceUnavailable, "", "Retry-After", retryAfter)
			w.expect(keyA, ErrUnavailable, latency)
			w.publish(keyA)
			time.Sleep(want * 3 / 4)
			w.expect(keyA, ErrUnavailable, 0)
			time.Sleep(want / 4)
			w.expect(keyA, nil, latency)
		})
	}
}

func TestRevalidation(t *testing.T) {
	inWorld(t, func(w *world) {
		const modified = "Fri, 31 Dec 1999 00:00:00 GMT"
		w.expect(keyA, nil, latency)
		w.answer(http.StatusNotModified, "")
		if err := w.set.Refresh(w.t.Context()); err == nil {
			w.t.Error("a 304 that we did not ask for counts")
		}
		time.Sleep(time.Hour)

		w.answer(http.StatusOK, testbot.Set(keyA.JWK()), "ETag", `"1"`, "Last-Modified", modified, "Cache-Control", "max-age=600")
		w.expect(keyA, nil, latency)
		w.answer(http.StatusNotModified, "")
		time.Sleep(10 * time.Minute)
		w.expect(keyA, nil, latency)

		sent, status := w.requests[3].Header, w.set.Status()
		if sent.Get("If-None-Match") != `"1"` || sent.Get("If-Modified-Since") != modified || status.Err != nil || status.FreshUntil.Sub(status.Fetched) != 10*time.Minute {
			w.t.Errorf("sent %v, and then had %+v", sent, status)
		}
	})
}

func TestUnusedSetIsLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.run(time.Minute, 5*time.Minute, nil)
		w.expectFetches(0, 0)
		w.expect(keyA, nil, latency)
		w.run(time.Hour, 5*time.Minute, nil)
		w.expectFetches(6, 8)
	})
}

func TestRegistries(t *testing.T) {
	inWorld(t, func(w *world) {
		path := filepath.Join(w.t.TempDir(), "registry.txt")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				w.t.Fatal(err)
			}
		}
		write("")
		// The file has a fetcher of its own, so that maintaining it leaves the URL to the lookups.
		files := fetch.NewFetcher(fetch.Options{})
		file, remote := testbot.Must(OpenRegistry(files, path)), testbot.Must(OpenRegistry(w.fetcher, "https://registry.example/list"))
		expect := func(id, want string) {
			w.t.Helper()
			start := time.Now()
			url, found, err := FindAgent(w.t.Context(), []*Registry{remote, file}, id)
			if got := fmt.Sprint(url, " ", found, " ", err != nil, " ", time.Since(start)); got != want {
				w.t.Errorf("%s: got %q, want %q", id, got, want)
			}
		}
		save := func(text string) {
			write(text)
			time.Sleep(time.Minute)
			files.Maintain()
			time.Sleep(fetch.Tick)
		}

		w.handle(nil)
		save("https://a.example/k?v=1")
		expect("https://a.example/k", "https://a.example/k?v=1 true false 0s")
		expect("https://b.example/k", " false true 5s")

		w.answer(http.StatusOK, "https://b.example/k")
		save("# none")
		expect("https://b.example/k", "https://b.example/k true false 400ms")
		expect("https://a.example/k", " false false 0s")
	})
}

func TestEveryKeyWithAKidIsOffered(t *testing.T) {
	inWorld(t, func(w *world) {
		withKid := func(key *testbot.Key) string { return strings.TrimSuffix(key.JWK(), "}") + `,"kid":"main"}` }
		keyC := testbot.NewKey()
		w.answer(http.StatusOK, testbot.Set(withKid(keyA), withKid(keyB), withKid(keyA)))
		q := Query{KeyID: "main"}
		for _, want := range []*testbot.Key{keyA, keyB, keyC} {
			key, err := Find(w.t.Context(), w.set, q)
			if err != nil || key.Thumbprint != want.Thumbprint {
				w.t.Fatalf("after %d keys: got %v, %v", len(q.Except), key, err)
			}
			q.Except = append(q.Except, key)
			w.answer(http.StatusOK, testbot.Set(withKid(keyA), withKid(keyB), withKid(keyC)))
		}
		if key, err := Find(w.t.Context(), w.set, q); key != nil || !errors.Is(err, ErrUnknownKey) {
			w.t.Errorf("after all keys: got %v, %v", key, err)
		}
		w.expectFetches(2, 2)
	})
}

// cachedLookups returns each way to find something in a warm cache.
func cachedLookups(tb testing.TB) map[string]func() error {
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := keyA.JWK()
		if r.URL.Path == "/registry" {
			body = botURL.ID
		}
		_, _ = io.WriteString(w, body)
	}))
	tb.Cleanup(host.Close)
	f, ctx := fetch.NewFetcher(fetch.Options{Transport: host.Client().Transport}), tb.Context()
	url, q := testbot.Must(agents.Parse(host.URL+"/keys?tenant=1")), Query{KeyID: keyA.Thumbprint}
	set, pool, registry := Open(f, url, 0), Registered(f), testbot.Must(OpenRegistry(f, host.URL+"/registry"))
	lookups := map[string]func() error{
		"Find":      func() error { _, err := Find(ctx, set, q); return err },
		"Pool.Find": func() error { _, err := pool.Find(ctx, url, q); return err },
		"FindAgent": func() error { _, _, err := FindAgent(ctx, []*Registry{registry}, botURL.ID); return err },
		"Get":       func() error { return set.Get(ctx).Err },
		"Status":    func() error { return set.Status().Err },
	}
	for name, lookup := range lookups {
		if err := lookup(); err != nil {
			tb.Fatalf("%s: %v", name, err)
		}
	}
	return lookups
}

func TestCachedLookupsDoNotAllocate(t *testing.T) {
	for name, lookup := range cachedLookups(t) {
		if n := testing.AllocsPerRun(1000, func() { _ = lookup() }); n != 0 {
			t.Errorf("%s allocates %v times", name, n)
		}
	}
}

func BenchmarkCachedLookups(b *testing.B) {
	for name, lookup := range cachedLookups(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = lookup()
			}
		})
	}
}
