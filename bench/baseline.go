package main

import (
	"crypto/x509"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/dunglas/httpsfv"
	"github.com/remitly-oss/httpsig-go"
	"github.com/remitly-oss/httpsig-go/keyman"
)

func init() { caddy.RegisterModule(baselineHandler{}) }

// baselineHandler makes the library calls that Cloudflare's plugin makes for a request, and like it
// answers 401 unless a signature verifies. It differs in two ways: it takes any algorithm, so that
// every case has a baseline, and it is spared the log line that the plugin writes for each refusal.
type baselineHandler struct {
	Algorithm httpsig.Algorithm `json:"algorithm"`
	// Keys are in PKIX form, by keyid.
	Keys map[string][]byte `json:"keys"`

	fetcher httpsig.KeyFetcher
}

func (baselineHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.baseline", New: func() caddy.Module { return new(baselineHandler) }}
}

func (h *baselineHandler) Provision(caddy.Context) error {
	specs := map[string]httpsig.KeySpec{}
	for id, der := range h.Keys {
		public, err := x509.ParsePKIXPublicKey(der)
		if err != nil {
			return err
		}
		specs[id] = httpsig.KeySpec{KeyID: id, Algo: h.Algorithm, PubKey: public}
	}
	h.fetcher = keyman.NewKeyFetchInMemory(specs)
	return nil
}

func (h *baselineHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if !h.verifies(r) {
		http.Error(w, "no valid signature", http.StatusUnauthorized)
		return nil
	}
	return next.ServeHTTP(w, r)
}

// verifies parses Signature-Input before the library does, as the library has to be told a label.
func (h *baselineHandler) verifies(r *http.Request) bool {
	field := r.Header.Get("Signature-Input")
	if field == "" {
		return false
	}
	inputs, err := httpsfv.UnmarshalDictionary([]string{field})
	if err != nil {
		return false
	}
	for _, label := range inputs.Names() {
		result, err := httpsig.Verify(r, h.fetcher, httpsig.VerifyProfile{
			SignatureLabel:       label,
			RequiredFields:       httpsig.Fields("@authority"),
			RequiredMetadata:     []httpsig.Metadata{httpsig.MetaCreated, httpsig.MetaKeyID},
			AllowedAlgorithms:    []httpsig.Algorithm{h.Algorithm},
			CreatedValidDuration: 5 * time.Minute,
		})
		if err == nil && result.Verified {
			_, err = result.KeyID()
			return err == nil
		}
	}
	return false
}

var (
	_ caddy.Provisioner           = (*baselineHandler)(nil)
	_ caddyhttp.MiddlewareHandler = (*baselineHandler)(nil)
)
