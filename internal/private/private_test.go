package private

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestMark(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                     "private",
		"no-store":                             "private, no-store",
		"Public, S-MaxAge=9\nmax-age=60":       "private, max-age=60",
		`private="Set-Cookie, A", immutable`:   "private, immutable",
		`no-cache="a, public",s-maxage = 1,, `: `private, no-cache="a, public"`,
	} {
		header := http.Header{
			"Cache-Control": strings.Split(lines, "\n"), "X-Accel-Expires": {"9"}, "Surrogate-Control": {"a"},
			"Cdn-Cache-Control": {"a"}, "Cloudflare-CDN-Cache-Control": {"a"}, "Etag": {"a"},
		}
		w := &Writer{ResponseWriter: httptest.NewRecorder()}
		maps.Copy(w.Header(), header)
		w.Finish()
		if header = w.Header(); len(header) != 2 || header.Get("Etag") == "" || strings.Join(header["Cache-Control"], "\n") != want {
			t.Errorf("%q: got %q, want %q", lines, header, want)
		}
	}
}

func TestEveryWayToSendTheHeaderMarksIt(t *testing.T) {
	for name, send := range map[string]func(*Writer){
		"WriteHeader": func(w *Writer) { w.WriteHeader(http.StatusNotFound) },
		"Write":       func(w *Writer) { _, _ = io.WriteString(w, "text") },
		"ReadFrom":    func(w *Writer) { _, _ = w.ReadFrom(strings.NewReader("text")) },
		"Flush":       (*Writer).Flush,
		"nothing":     (*Writer).Finish,
	} {
		recorder := httptest.NewRecorder()
		recorder.Header().Set("Cache-Control", "public")
		send(&Writer{ResponseWriter: recorder})
		resp := recorder.Result()
		if resp.Body.Close(); resp.Header.Get("Cache-Control") != "private" {
			t.Errorf("%s: got %q", name, resp.Header)
		}
	}
}
