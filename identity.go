package webbotauth

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

const defaultIdentityPrefix = "X-Bot-"

// identityHeaders pass a verdict on to an application.
type identityHeaders struct {
	prefix string
	names  [6]string // in the order of the values in set
}

func newIdentityHeaders(prefix string) *identityHeaders {
	h := &identityHeaders{prefix: prefix, names: [...]string{"Status", "Name", "Operator", "Purpose", "Agent", "Method"}}
	for i, name := range h.names {
		h.names[i] = prefix + name
	}
	return h
}

// set adds the headers that have a value.
func (h *identityHeaders) set(header http.Header, v *verifier.Verdict) {
	if !v.Verified() {
		header[h.names[0]] = []string{string(v.Status())}
		return
	}
	values := []string{string(verifier.Verified), v.Name, v.Operator, v.Purpose, v.Agent, string(v.Method)}
	for i, name := range h.names {
		if values[i] != "" {
			header[name] = values[i : i+1 : i+1]
		}
	}
}

// replace first removes whatever the client sent with the prefix. It also removes those names from
// Connection, where they would make a proxy drop our own headers.
func (h *identityHeaders) replace(r *http.Request, v *verifier.Verdict) {
	h.remove(r.Header)
	if r.Trailer != nil {
		h.remove(r.Trailer)
		r.Body = &trailerFilter{r.Body, r.Trailer, h}
	}
	for i, line := range r.Header["Connection"] {
		if strings.ContainsAny(line, "-_") && line != "keep-alive" {
			options := slices.DeleteFunc(strings.Split(line, ","), func(option string) bool { return h.hasPrefix(strings.TrimSpace(option)) })
			r.Header["Connection"][i] = strings.Join(options, ",")
		}
	}
	h.set(r.Header, v)
}

func (h *identityHeaders) remove(header http.Header) {
	for name := range header {
		if h.hasPrefix(name) {
			delete(header, name)
		}
	}
}

// trailerFilter is a request's body. At the end of one, net/http adds whatever trailers the client
// sent, declared or not, and a proxy would pass them on.
type trailerFilter struct {
	io.ReadCloser
	trailer  http.Header
	identity *identityHeaders
}

func (f *trailerFilter) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if err != nil {
		f.identity.remove(f.trailer)
	}
	return n, err
}

// hasPrefix takes "_" and "." for "-", as CGI and many frameworks do.
func (h *identityHeaders) hasPrefix(name string) bool {
	if len(name) < len(h.prefix) {
		return false
	}
	for i := range len(h.prefix) {
		if fold(name[i]) != fold(h.prefix[i]) {
			return false
		}
	}
	return true
}

func fold(b byte) byte {
	switch {
	case b == '_' || b == '.':
		return '-'
	case 'A' <= b && b <= 'Z':
		return b + 'a' - 'A'
	}
	return b
}
