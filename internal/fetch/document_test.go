package fetch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const pageURL = "https://host.example/page"

// textKind returns a kind whose value is its body, unless that starts with "bad".
func textKind() *Kind[string] {
	return &Kind[string]{Noun: "text", Limit: 1 << 10, Parse: func(body []byte) (*string, error) {
		if bytes.HasPrefix(body, []byte("bad")) {
			return nil, fmt.Errorf("cannot read %q", body)
		}
		return new(string(body)), nil
	}}
}

// network answers every request with one body, or with 503 if that is empty.
type network struct {
	body    atomic.Value
	fetches atomic.Int64
}

func newNetwork(body string) *network {
	n := &network{}
	n.body.Store(body)
	return n
}

func (n *network) RoundTrip(*http.Request) (*http.Response, error) {
	n.fetches.Add(1)
	recorder, body := httptest.NewRecorder(), n.body.Load().(string)
	if body == "" {
		recorder.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(recorder, body)
	return recorder.Result(), nil
}

func maintainFor(f *Fetcher, d time.Duration) {
	for range d / Tick {
		f.Maintain()
		time.Sleep(Tick)
	}
}

func expectText(t *testing.T, status Status[string], want string) {
	t.Helper()
	got := ""
	if status.Usable {
		got = *status.Value
	}
	if got != want {
		t.Errorf("got %q, want %q: %+v", got, want, status.State)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestSourceThatManySitesNameIsReadOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	write(t, path, "\ufefftext")
	for _, source := range []string{path, pageURL} {
		var parses atomic.Int64
		kind, f := textKind(), NewFetcher(Options{Transport: newNetwork("\ufefftext")})
		kind.Skipped = func(*string) string { parses.Add(1); return "" }
		var sites sync.WaitGroup
		for range 1000 {
			sites.Go(func() { expectText(t, testbot.Must(Open(f, kind, source, 0)).Get(t.Context()), "text") })
		}
		f.Maintain()
		sites.Wait()
		if parses.Load() != 1 {
			t.Errorf("%s was parsed %d times", source, parses.Load())
		}
	}
}

func TestReloadKeepsURLsAndReadsFilesAgain(t *testing.T) {
	path, net, cache, kind := filepath.Join(t.TempDir(), "file"), newNetwork(""), new(Cache), textKind()
	load := func(text, wantFetched string) (*Fetcher, *Document[string]) {
		t.Helper()
		net.body.Store(text)
		write(t, path, text)
		f := NewFetcher(Options{Cache: cache, Transport: net})
		page := testbot.Must(Open(f, kind, pageURL, 0))
		expectText(t, page.Get(t.Context()), wantFetched)
		expectText(t, testbot.Must(Open(f, kind, path, 0)).Status(), text)
		return f, page
	}
	first, page := load("1", "1")
	second, _ := load("2", "1")
	first.Close()
	first.Close()
	third, _ := load("3", "1")
	second.Close()
	third.Close()
	expectText(t, page.Get(t.Context()), "1")
	expectText(t, testbot.Must(Open(third, kind, pageURL+"/late", 0)).Get(t.Context()), "3")
	if len(cache.items) != 0 {
		t.Errorf("the cache still holds %v", cache.items)
	}
	load("4", "4")
}

func TestFileIsReadEveryMinuteAndAtRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, f := filepath.Join(t.TempDir(), "file"), NewFetcher(Options{})
		if _, err := Open(f, textKind(), path, Forever); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
			t.Errorf("a missing file gave %v", err)
		}
		kind := textKind()
		for text, want := range map[string]string{"bad": path + `: cannot read "bad"`, strings.Repeat("x", 1025): path + ": larger than the limit of 1 KiB"} {
			write(t, path, text)
			if _, err := Open(f, kind, path, Forever); fmt.Sprint(err) != want {
				t.Errorf("got %v, want %s", err, want)
			}
		}

		write(t, path, "1")
		file := testbot.Must(Open(f, kind, path, Forever))
		write(t, path, "2")
		maintainFor(f, time.Minute)
		expectText(t, file.Status(), "2")
		write(t, path, "3")
		if err := file.Refresh(t.Context()); err != nil {
			t.Error(err)
		}
		expectText(t, file.Status(), "3")
		write(t, path, "bad")
		if err := file.Refresh(t.Context()); err == nil {
			t.Error("a bad file was refreshed")
		}
	})
}

func TestLastGoodCopyLastsForMaxStale(t *testing.T) {
	for maxStale, lasts := range map[time.Duration]time.Duration{0: time.Minute, time.Hour: time.Hour + time.Minute, Forever: 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			net, kind := newNetwork("good"), textKind()
			kind.MaxStale = maxStale
			f := NewFetcher(Options{Transport: net})
			page := testbot.Must(Open(f, kind, pageURL, Forever))
			page.Get(t.Context())
			net.body.Store("bad")
			maintainFor(f, lasts-Tick)
			expectText(t, page.Status(), "good")
			maintainFor(f, Tick)
			if status := page.Status(); status.Usable != (maxStale == Forever) || status.Err == nil {
				t.Errorf("with MaxStale %v, after %v: %+v", maxStale, lasts, status.State)
			}
		})
	}
}

func TestUnchangedBodyKeepsItsValue(t *testing.T) {
	net := newNetwork("1")
	page := testbot.Must(Open(NewFetcher(Options{Transport: net}), textKind(), pageURL, 0))
	first := page.Get(t.Context()).Value
	for _, body := range []string{"1", "2"} {
		net.body.Store(body)
		if err := page.Refresh(t.Context()); err != nil || (page.Status().Value == first) != (body == "1") {
			t.Errorf("%s: got %v, %+v", body, err, page.Status())
		}
	}
}

func TestLongestIdleTimeHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, kind := newNetwork("text"), textKind()
		f := NewFetcher(Options{Transport: net})
		for _, idle := range []time.Duration{time.Minute, time.Hour, 0} {
			testbot.Must(Open(f, kind, pageURL, idle))
		}
		page := testbot.Must(Open(f, kind, pageURL, 0))
		if maintainFor(f, time.Minute); page.Status().Value != nil {
			t.Error("it was fetched before its first use")
		}
		page.Get(t.Context())
		maintainFor(f, time.Hour)
		expectText(t, page.Status(), "text")
		maintainFor(f, 2*time.Minute)
		expectText(t, page.Status(), "")
	})
}

func TestRefreshSoonIsThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		net, kind := newNetwork("text"), textKind()
		kind.DefaultFresh = time.Hour
		page := testbot.Must(Open(NewFetcher(Options{Transport: net}), kind, pageURL, 0))
		page.Get(t.Context())
		for range 90 {
			page.RefreshSoon()
			time.Sleep(time.Second)
		}
		if net.fetches.Load() != 1+3 {
			t.Errorf("%d fetches in 90 seconds", net.fetches.Load())
		}
	})
}

func TestTruncateKeepsWholeLines(t *testing.T) {
	kind := textKind()
	kind.Limit, kind.Truncate = 10, true
	for body, want := range map[string]string{"1234\n67890": "1234\n67890", "1234\n678901": "1234\n", "12\r\n5\r78901": "12\r\n5\r", "12345678901": ""} {
		status := testbot.Must(Open(NewFetcher(Options{Transport: newNetwork(body)}), kind, pageURL, 0)).Get(t.Context())
		if expectText(t, status, want); status.Err != nil {
			t.Error(status.Err)
		}
	}
}

func TestSkippedEntriesAreLoggedOnceForEachChange(t *testing.T) {
	var log bytes.Buffer
	path, kind := filepath.Join(t.TempDir(), "file"), textKind()
	kind.Skipped = func(text *string) string { return strings.TrimSpace(*text) }
	write(t, path, "line 1")
	file := testbot.Must(Open(NewFetcher(Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}), kind, path, 0))
	for _, text := range []string{"line 1", "line 1\n", "", "line 2"} {
		write(t, path, text)
		if err := file.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if text := log.String(); strings.Count(text, "\n") != 2 || strings.Count(text, `msg="text has entries that were skipped" skipped="line `) != 2 {
		t.Errorf("got log %s", text)
	}
}

func TestOpenChecksTheURL(t *testing.T) {
	for _, test := range []struct {
		url       string
		allowHTTP bool
		want      string
	}{
		{"HTTPS://host.example", false, "<nil>"},
		{"http://host.example", true, "<nil>"},
		{"http://host.example/?token=secret", false, "http://host.example/?token=REDACTED: the URL must start with https://"},
		{"ftp://host.example", true, "ftp://host.example: the URL must start with https:// or http://"},
		{"https://user:sec/ret@host.example", false, "https://user:REDACTED@host.example: not a URL"},
		{"https:///page", false, "https:///page: not a URL"},
	} {
		if _, err := Open(NewFetcher(Options{}), &Kind[string]{AllowHTTP: test.allowHTTP}, test.url, 0); fmt.Sprint(err) != test.want {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}
