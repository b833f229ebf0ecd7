// Package private keeps the response to a verified bot out of shared caches. Such a cache cannot
// tell the bot's request from anyone else's, so it would give the bot's copy to everyone.
package private

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
)

// Mark makes a response header private, and removes whatever would overrule that in a shared cache.
func Mark(header http.Header) {
	for name := range header {
		if overrules(name) {
			delete(header, name)
		}
	}
	lines := header["Cache-Control"]
	if len(lines) == 0 {
		header["Cache-Control"] = []string{"private"}
		return
	}
	kept := []string{"private"}
	for _, directive := range directives(strings.Join(lines, ",")) {
		// A private with a list of fields would let the rest of the response be shared.
		name, _, _ := strings.Cut(directive, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "", "private", "public", "s-maxage":
		default:
			kept = append(kept, directive)
		}
	}
	header["Cache-Control"] = []string{strings.Join(kept, ", ")}
}

func overrules(name string) bool {
	const cdn = "CDN-Cache-Control"
	return strings.EqualFold(name, "X-Accel-Expires") || strings.EqualFold(name, "Surrogate-Control") || strings.EqualFold(name, "Edge-Control") ||
		(len(name) >= len(cdn) && strings.EqualFold(name[len(name)-len(cdn):], cdn))
}

// directives splits a Cache-Control value at the commas that are outside quotes.
func directives(value string) (list []string) {
	start, quoted := 0, false
	for i := range len(value) {
		switch {
		case value[i] == '"':
			quoted = !quoted
		case value[i] == ',' && !quoted:
			list, start = append(list, strings.TrimSpace(value[start:i])), i+1
		}
	}
	return append(list, strings.TrimSpace(value[start:]))
}

// Writer marks the header just before it is sent, so that no later handler can undo that.
type Writer struct {
	http.ResponseWriter
	sent bool
}

// Finish marks the header unless it has been sent. Call it when the handler returns, since the
// server sends the header of a response that nothing was written to.
func (w *Writer) Finish() {
	if !w.sent {
		w.sent = true
		Mark(w.Header())
	}
}

// WriteHeader leaves informational responses alone, as the final one is still to come.
func (w *Writer) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.Finish()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *Writer) Write(p []byte) (int, error) {
	w.Finish()
	return w.ResponseWriter.Write(p)
}

// ReadFrom keeps the server's fast path for files.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	w.Finish()
	return io.Copy(w.ResponseWriter, r)
}

// FlushError is what [http.ResponseController] calls.
func (w *Writer) FlushError() error {
	w.Finish()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// Flush implements [http.Flusher].
func (w *Writer) Flush() { _ = w.FlushError() }

// Hijack implements [http.Hijacker].
func (w *Writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.sent = true
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// Unwrap lets [http.ResponseController] reach the server's other features.
func (w *Writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }
