package keyset

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func (w *world) restart() {
	w.fetches() // the copy is saved after the lookup returns
	w.start(w)
}

func TestRestart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect(keyA, nil, latency)
		w.handle(nil)
		w.restart()
		w.expect(keyA, nil, 0)

		time.Sleep(time.Hour)
		w.restart()
		w.expect(keyA, nil, fetch.DefaultTimeout) // stale, so only after a fetch has failed

		w.publish(keyB)
		w.restart()
		w.expect(keyA, ErrUnknownKey, latency)

		time.Sleep(maxStale + time.Hour)
		w.answer(http.StatusBadGateway, "")
		w.restart()
		w.expect(keyB, ErrUnavailable, latency)
	})
}

func TestDamagedCopyIsRefetched(t *testing.T) {
	replace := func(from, to string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.Replace(data, []byte(from), []byte(to), 1) }
	}
	for name, damage := range map[string]func([]byte) []byte{
		"truncated": func(data []byte) []byte { return data[:len(data)/2] },
		"empty":     func([]byte) []byte { return nil },
		"checksum":  replace(`"sha256":"`, `"sha256":"0`), "version": replace(`"version":1`, `"version":2`),
		"URL": replace("bot.example", "other.example"), "dates": replace(`"fresh_until":"2000`, `"fresh_until":"2100`),
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.expect(keyA, nil, latency)
				w.restart()
				for key, data := range w.files {
					w.files[key] = damage(data)
				}
				w.expect(keyA, nil, latency)
				w.restart()
				w.expect(keyA, nil, 0)
			})
		})
	}
}

// TestVersion1Opens reads files as version 1 wrote them, under the names it gave them. They must
// never be rewritten to make this test pass.
func TestVersion1Opens(t *testing.T) {
	inWorld(t, func(w *world) {
		root := filepath.Join("testdata", "version1")
		for _, path := range testbot.Must(filepath.Glob(filepath.Join(root, "*", "*", "*.json"))) {
			w.files[filepath.ToSlash(testbot.Must(filepath.Rel(root, path)))] = testbot.Must(os.ReadFile(path))
		}
		w.answer(http.StatusNotModified, "")
		stored := &testbot.Key{Thumbprint: "aD0OCRQNuhYj3bVsKW2U_OrVswg3hwSXi1SBAnuZdQ0"}
		w.expect(stored, nil, 0)
		if w.fetches() != 1 || w.requests[0].Header.Get("If-None-Match") != `"1"` {
			w.t.Error("the stored validator was not used")
		}

		w.handle(nil)
		url, found, err := FindAgent(w.t.Context(), []*Registry{testbot.Must(OpenRegistry(w.fetcher, "https://registry.example/list"))}, botURL.ID)
		if !found || err != nil {
			w.t.Fatalf("the stored registry gave %v, %v", found, err)
		}
		if _, err := Registered(w.fetcher).Find(w.t.Context(), url, Query{KeyID: stored.Thumbprint}); err != nil {
			w.t.Errorf("the stored keys of a registry's agent gave %v", err)
		}
	})
}
