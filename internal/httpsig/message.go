package httpsig

import (
	"net/http"
	"strings"
)

// Message is the part of a request or a response that a signature can cover.
type Message struct {
	Method string
	Scheme string // "http" or "https"
	Host   string // as sent, with any port
	Target string // the request target as sent
	Header http.Header
	// TransferEncoding is here because net/http moves it out of Header.
	TransferEncoding []string

	// A response has only a Header and these two.
	Status  int
	Request *Message
}

// Received describes a request that net/http has read.
func Received(r *http.Request, scheme string) Message {
	return Message{
		Method: r.Method, Scheme: scheme, Host: r.Host, Target: r.RequestURI,
		Header: r.Header, TransferEncoding: r.TransferEncoding,
	}
}

// IsGetOrHead reports whether the method is one of the two that only ask for a resource.
func IsGetOrHead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// Authority returns the host in lower case, without the scheme's default port (section 2.2.3).
func (m *Message) Authority() string {
	defaultPort := ":80"
	if m.Scheme == "https" {
		defaultPort = ":443"
	}
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(m.Host), ":"), defaultPort)
}

// Path returns the path as sent, without the query (section 2.2.6).
func (m *Message) Path() string {
	if path, _, _ := strings.Cut(m.pathAndQuery(), "?"); path != "" {
		return path
	}
	return "/"
}

// Query returns the query as sent, without its "?".
func (m *Message) Query() string {
	_, query, _ := strings.Cut(m.pathAndQuery(), "?")
	return query
}

// pathAndQuery cuts the target by hand, because net/url does not keep the bytes that were sent.
func (m *Message) pathAndQuery() string {
	if strings.HasPrefix(m.Target, "/") {
		return m.Target
	}
	if m.Target == "*" || m.Method == http.MethodConnect {
		return ""
	}
	_, rest, _ := strings.Cut(m.Target, ":")
	if rest, hasAuthority := strings.CutPrefix(rest, "//"); hasAuthority {
		if i := strings.IndexAny(rest, "/?"); i >= 0 {
			return rest[i:]
		}
		return ""
	}
	return rest
}

func (m *Message) lines(c *Component) []string {
	switch {
	case c.Name == "host" && m.Host != "":
		return []string{m.Host}
	case c.Name == "transfer-encoding" && m.TransferEncoding != nil:
		return m.TransferEncoding
	}
	return m.Header[c.headerKey]
}
