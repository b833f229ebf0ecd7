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

// mark makes the header private, and removes whatever would overrule that in a shared cache.
func (w *Writer) mark() {
	header := w.Header()
	w.value[0] = "private"
	for name, lines := range header {
		if name == "Cache-Control" {
			w.value[0] = privateFrom(lines)
		} else if overrules(name) {
			delete(header, name)
		}
	}
	header["Cache-Control"] = w.value[:]
}

// privateFrom keeps those directives of a Cache-Control field that do not let it be shared.
func privateFrom(lines []string) string {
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
	return strings.Join(kept, ", ")
}

func overrules(name string) bool {
	const cdn = "CDN-Cache-Control"
	return is(name, "X-Accel-Expires") || is(name, "Surrogate-Control") || is(name, "Edge-Control") || is(name[max(0, len(name)-len(cdn)):], cdn)
}

// is compares the lengths first, as that rules out nearly every name.
func is(name, want string) bool { return len(name) == len(want) && strings.EqualFold(name, want) }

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
	sent  bool
	value [1]string // of Cache-Control, which saves an allocation
}

// Finish marks the header unless it has been sent. Call it when the handler returns, since the
// server sends the header of a response that nothing was written to.
func (w *Writer) Finish() {
	if !w.sent {
		w.sent = true
		w.mark()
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
