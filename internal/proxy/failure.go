package proxy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"unicode"
)

// fail answers a request that could not be signed, or that the site did not answer.
func (f *forwarder) fail(w http.ResponseWriter, r *http.Request, err error) {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		err = fmt.Errorf("%w; if the site has a private CA, or does not send its intermediate certificate, give that to the proxy with --ca-file", err)
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("the site closed the connection without an answer: %w", err)
	}
	if r.Context().Err() == nil { // It is no failure that a client has left.
		f.logger.Warn("request failed", "site", r.URL.Host, "error", err)
	}
	refuse(w, http.StatusBadGateway, fmt.Sprintf("%s: %v", r.URL.Host, withoutOwnAddresses(err)))
}

// withoutOwnAddresses leaves out the addresses of this machine and of its DNS server. A site can
// cause a failure at will, and its page's scripts can read the answer.
func withoutOwnAddresses(err error) error {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		if lookup.IsNotFound {
			return errors.New("no such host")
		}
		return errors.New("the DNS lookup failed; the proxy's log has the details")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Source != nil {
		return &net.OpError{Op: op.Op, Net: op.Net, Addr: op.Addr, Err: op.Err}
	}
	return err
}

// refuse answers in the proxy's own name. The cause may quote a site, and may be shown in a terminal.
func refuse(w http.ResponseWriter, status int, cause string) {
	cause = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, cause)
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, "web-bot-auth proxy: "+cause, status)
}
