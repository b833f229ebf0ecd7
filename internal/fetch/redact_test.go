package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestRedact(t *testing.T) {
	for source, want := range map[string]string{
		"lists/a?b=c@d":                       "lists/a?b=c@d",
		"https://a.example/@bot/list":         "https://a.example/@bot/list",
		"https://a.example/list?token=s&v=1":  "https://a.example/list?token=REDACTED&v=REDACTED",
		"https://a.example?c2VjcmV0==&secret": "https://a.example?REDACTED&REDACTED",
		"https://a.example/?mail=me@secret":   "https://a.example/?mail=REDACTED",
		"https://user:s@cret@a.example/x":     "https://user:REDACTED@a.example/x",
		"https://secret@a.example":            "https://REDACTED@a.example",
		"https://user:se#cret@a.example":      "https://user:REDACTED@a.example",
		"https://user:se?cret@a.example":      "https://REDACTED",
		"https://a.example/%zz?token=secret":  "https://a.example/%zz?token=REDACTED",
	} {
		if got := Redact(source); got != want {
			t.Errorf("%s: got %s, want %s", source, got, want)
		}
	}
}

func checkHidden(t interface{ Errorf(string, ...any) }, path, before, after string) {
	const secret = "hunter2"
	if strings.Contains(path+before+after, secret[:2]) {
		return
	}
	value := url.QueryEscape(before) + secret + after
	for _, source := range []string{"https://a.example/" + path + "?token=" + value, "https://user:" + value + "@a.example/" + path} {
		if got := Redact(source); strings.Contains(got, secret) {
			t.Errorf("%q became %q", source, got)
		}
	}
}

func TestRedactHidesAnyValue(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("a1:/@%# .")), 0, 8, -1)
	rapid.Check(t, func(t *rapid.T) { checkHidden(t, text.Draw(t, "path"), text.Draw(t, "before"), text.Draw(t, "after")) })
}

func FuzzRedact(f *testing.F) {
	f.Add("list", "a&b=", "/%zz@")
	f.Fuzz(func(t *testing.T, path, before, after string) {
		checkHidden(t, path, before, strings.ReplaceAll(after, "=", "")) // what stands before one is a name
	})
}

// echoingStorage repeats a text in its errors.
type echoingStorage string

func (s echoingStorage) Load(context.Context, string) ([]byte, error) {
	return nil, errors.New(string(s))
}
func (s echoingStorage) Store(context.Context, string, []byte) error { return errors.New(string(s)) }

func TestSecretsStayOutOfLogsAndErrors(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"status 404": http.NotFound,
		"redirects to": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/login/"+r.FormValue("token")+"?next="+url.QueryEscape(r.RequestURI)+"&session=secret-3", http.StatusFound)
		},
		"cannot read":       func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "bad "+r.FormValue("token")) },
		"that were skipped": func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RequestURI) },
		"malformed HTTP": func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, r.RequestURI+"\r\n\r\n")
		},
	} {
		host := httptest.NewServer(handler)
		defer host.Close()
		var log bytes.Buffer
		source, kind := strings.Replace(host.URL, "//", "//user:secret-1@", 1)+"/list?token=secret%2D2", textKind()
		kind.AllowHTTP, kind.Stored, kind.Skipped = true, true, func(text *string) string { return *text }
		f := NewFetcher(Options{Storage: echoingStorage(source), Logger: slog.New(slog.NewTextHandler(&log, nil))})
		page := testbot.Must(Open(f, kind, source, 0))
		err := page.Refresh(t.Context())
		_, _, probeErr := Probe(f, kind, source) //nolint:bodyclose // Probe closes it
		if shown := fmt.Sprint(err, probeErr, page.Source(), page.Status().Err, &log); strings.Contains(shown, "secret") || !strings.Contains(shown, want) {
			t.Errorf("%s: got %s", want, shown)
		}
	}
}
