package signer

import (
	"fmt"
	"net/http"
)

// Transport returns a RoundTripper that signs each request and sends it through base, or through
// [http.DefaultTransport] if that is nil. Each hop of a redirect is signed for its own host.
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
	signed := r.Clone(r.Context()) // a RoundTripper must not change its request
	if err := t.signer.Sign(signed); err != nil {
		if r.Body != nil {
			r.Body.Close()
		}
		return nil, fmt.Errorf("signing the request: %w", err)
	}
	return t.base.RoundTrip(signed)
}
