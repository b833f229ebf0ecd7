package signer

import (
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// Transport returns a RoundTripper that signs each request and sends it through base, or through
// [http.DefaultTransport] if that is nil. Each hop of a redirect is signed for its own host,
// and each retry gets a fresh nonce, unless base copies the request: wrap such middleware around this.
func (s *Signer) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{s, base}
}

type transport struct {
	signer *Signer
	base   http.RoundTripper
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	// When a connection dies, net/http may send the request again without telling its caller. The
	// server may have spent the nonce by then. These hooks are the only way in between the attempts.
	var signed *http.Request
	var sent atomic.Bool
	ctx := httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		WroteHeaders: func() { sent.Store(true) },
		GotConn: func(httptrace.GotConnInfo) {
			if sent.Swap(false) {
				_ = t.signer.Sign(signed) // on failure the earlier signature stands
			}
		},
	})
	signed = r.Clone(ctx) // a RoundTripper must not change its request
	if err := t.signer.Sign(signed); err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, fmt.Errorf("signing the request: %w", err)
	}
	return t.base.RoundTrip(signed)
}
