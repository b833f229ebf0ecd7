package site

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// Described returns the method and the target of the request that a trusted proxy asks about.
//
// A request for /robots.txt is a client's own, which the proxy has passed on. It stands for itself,
// since that client may have written the headers that describe another.
func (s *Site) Described(r *http.Request) (method, target string, ok bool) {
	if method, target = s.Server.Original(r); !robots.IsRobotsTxt(target) {
		method, target = onlyValue(r.Header, "X-Forwarded-Method"), onlyValue(r.Header, "X-Forwarded-Uri")
	}
	return method, target, method != "" && target != "" && s.Server.TrustsPeer(r)
}

// onlyValue is empty for a repeated header, as one of its values may be the client's.
func onlyValue(header http.Header, name string) string {
	if values := header[name]; len(values) == 1 {
		return values[0]
	}
	return ""
}

// receiveDescribed is Receive for forward auth. The host must be one of Hosts, since those that the
// server is configured for are the service's own.
func (s *Site) receiveDescribed(r *http.Request, message *httpsig.Message) reason.Failure {
	*message = httpsig.Message{Header: r.Header, Host: r.Host, Scheme: "http"}
	var ok bool
	if message.Method, message.Target, ok = s.Described(r); !ok {
		return Undescribed
	}
	if r.Header["X-Forwarded-Host"] != nil {
		message.Host = onlyValue(r.Header, "X-Forwarded-Host")
	}
	// Traefik gives the scheme of a WebSocket request as wss.
	if scheme := strings.ToLower(onlyValue(r.Header, "X-Forwarded-Proto")); scheme == "https" || scheme == "wss" {
		message.Scheme = "https"
	}
	if !httpguts.ValidHostHeader(message.Host) || (!s.Hosts.Any && !s.Hosts.Name(Hostname(message.Host))) {
		return OtherHost
	}
	return reason.Failure{}
}

// describesAnother reports whether the request is a proxy's question about a different request. A
// signature for the question would otherwise admit whatever the proxy is asking about.
func describesAnother(m *httpsig.Message) bool {
	for _, name := range [...]string{"X-Forwarded-Method", "X-Original-Method"} {
		for _, method := range m.Header[name] {
			if method != m.Method {
				return true
			}
		}
	}
	for _, name := range [...]string{"X-Forwarded-Uri", "X-Original-Uri"} {
		for _, target := range m.Header[name] {
			if other := (httpsig.Message{Target: target}); other.Path() != m.Path() || other.Query() != m.Query() {
				return true
			}
		}
	}
	return false
}
