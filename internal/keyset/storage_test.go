package keyset

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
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

// stalledStorage ignores its context, and answers no call until it is released.
type stalledStorage struct {
	*world
	released      chan struct{}
	loads, stores atomic.Int64
}

func (s *stalledStorage) Load(ctx context.Context, key string) ([]byte, error) {
	s.loads.Add(1)
	<-s.released
	return s.world.Load(ctx, key)
}

func (s *stalledStorage) Store(ctx context.Context, key string, value []byte) error {
	s.stores.Add(1)
	<-s.released
	return s.world.Store(ctx, key, value)
}

func (w *world) restartStalled() *stalledStorage {
	w.fetches()
	storage := &stalledStorage{world: w, released: make(chan struct{})}
	w.start(storage)
	return storage
}

func TestStalledStorageHoldsNothingUp(t *testing.T) {
	inWorld(t, func(w *world) {
		storage := w.restartStalled()
		w.expect(keyA, nil, time.Second+latency)
		w.publish(keyA, keyB)
		w.run(time.Hour, fetch.Forever, func() { w.expect(keyA, nil, 0) })
		w.expect(keyB, nil, 0)
		if storage.loads.Load() != 1 || storage.stores.Load() != 1 || !strings.Contains(fmt.Sprint(w.log()), "no answer within 1s") {
			w.t.Errorf("%d loads and %d stores hang; the log is %v", storage.loads.Load(), storage.stores.Load(), w.log())
		}

		close(storage.released)
		w.run(time.Minute, fetch.Forever, nil)
		w.restart()
		w.expect(keyB, nil, 0)
	})
}

func TestStalledStorageCallsAreBounded(t *testing.T) {
	inWorld(t, func(w *world) {
		storage := w.restartStalled()
		defer close(storage.released)
		before := runtime.NumGoroutine()
		w.cache(Registered(w.fetcher), 2000, nthHost)
		time.Sleep(2 * fetch.DefaultTimeout)
		if left := runtime.NumGoroutine() - before; storage.loads.Load() != 128 || storage.stores.Load() != 32 || left > 200 {
			w.t.Errorf("%d loads and %d stores hang, in %d goroutines", storage.loads.Load(), storage.stores.Load(), left)
		}
		start := time.Now()
		if err := w.find(Registered(w.fetcher), botURL.ID, noClient); err != nil || time.Since(start) != latency {
			w.t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestStorageThatRecoversStillCoversAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.expect(keyA, nil, latency)
		storage := w.restartStalled()
		w.answer(http.StatusBadGateway, "")
		w.expect(keyA, ErrUnavailable, time.Second+latency)
		close(storage.released)
		time.Sleep(2 * time.Second)
		w.expect(keyA, nil, 0)
	})
}
