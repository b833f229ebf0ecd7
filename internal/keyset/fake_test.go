package keyset

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// latency is what a fetch takes in fake time, so that a wait can be told from none.
const latency = 400 * time.Millisecond

var (
	botURL     = testbot.Must(agents.Parse("https://bot.example"))
	keyA, keyB = testbot.NewKey(), testbot.NewKey()
)

// world is a network, a storage and a log, inside a synctest bubble.
type world struct {
	t       *testing.T
	fetcher *fetch.Fetcher
	set     *Set

	mu       sync.Mutex
	handler  http.HandlerFunc // nil hangs
	hanging  bool             // whether the hosts whose names start with "hang" do
	requests []*http.Request
	files    map[string][]byte
	logs     []string
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, files: map[string][]byte{}}
		w.start(w)
		w.publish(keyA)
		test(w)
		time.Sleep(fetch.DefaultTimeout) // for any fetch to end
	})
}

// start begins a process with an empty cache.
func (w *world) start(storage fetch.Storage) {
	w.fetcher = fetch.NewFetcher(fetch.Options{Transport: w, Storage: storage, Logger: slog.New(slog.NewTextHandler(w, nil))})
	w.set = Open(w.fetcher, botURL, 0)
}

// Write takes one line of the log.
func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.logs = append(w.logs, string(line))
	return len(line), nil
}

func (w *world) log() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.logs)
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	w.requests = append(w.requests, r)
	handler, hanging := w.handler, w.hanging
	w.mu.Unlock()
	if handler == nil || (hanging && strings.HasPrefix(r.URL.Host, "hang")) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	time.Sleep(latency)
	recorder := httptest.NewRecorder()
	handler(recorder, r)
	return recorder.Result(), nil
}

func (w *world) Load(_ context.Context, key string) ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if data, ok := w.files[key]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (w *world) Store(_ context.Context, key string, value []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files[key] = value
	return nil
}

func (w *world) handle(handler http.HandlerFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handler = handler
}

func (w *world) answer(status int, body string, header ...string) {
	w.handle(func(rw http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(header); i += 2 {
			rw.Header().Set(header[i], header[i+1])
		}
		rw.WriteHeader(status)
		_, _ = io.WriteString(rw, body)
	})
}

// publish serves keys that are fresh for a minute.
func (w *world) publish(keys ...*testbot.Key) {
	var jwks []string
	for _, key := range keys {
		jwks = append(jwks, key.JWK())
	}
	w.answer(http.StatusOK, testbot.Set(jwks...), "Cache-Control", "no-store")
}

func (w *world) fetches() int {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.requests)
}

func (w *world) expectFetches(least, most int) {
	w.t.Helper()
	if n := w.fetches(); n < least || n > most {
		w.t.Errorf("got %d fetches, want %d to %d", n, least, most)
	}
}

// expect looks a key up, and checks the error and how long that took.
func (w *world) expect(key *testbot.Key, want error, wait time.Duration) {
	w.t.Helper()
	start := time.Now()
	found, err := Find(w.t.Context(), w.set, Query{KeyID: key.Thumbprint})
	if !errors.Is(err, want) || time.Since(start) != wait || (err == nil && found.Thumbprint != key.Thumbprint) {
		w.t.Fatalf("at %v: got %v after %v; want %v after %v", start, err, time.Since(start), want, wait)
	}
}

// run lets time pass while the set is maintained as the keystore does, calling each on every tick.
func (w *world) run(d, idle time.Duration, each func()) {
	Open(w.fetcher, botURL, idle)
	for end := time.Now().Add(d); time.Now().Before(end); {
		w.fetcher.Maintain()
		time.Sleep(fetch.Tick)
		if each != nil {
			each()
		}
	}
}

func (w *world) startHanging() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hanging = true
}
