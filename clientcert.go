package webbotauth

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/clientcert"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/pemcerts"
	"github.com/caddy-web-bot-auth/webbotauth/internal/verifier"
)

// ClientCert is a bot that proves who it is with a TLS client certificate. The server must ask for
// one, as the request_mtls listener wrapper makes it do.
type ClientCert struct {
	// Name is what placeholders, matchers and logs call the bot.
	Name string `json:"name"`
	// CAFile holds the PEM roots that the certificate must chain to. The system's do not count.
	CAFile string `json:"ca_file"`
	// SANs are DNS names, URIs, email or IP addresses, one of which the certificate must have.
	SANs []string `json:"sans"`
}

func (p *policy) addClientCert(config ClientCert, files fileMode) error {
	if err := p.addLabel("name", config.Name); err != nil {
		return err
	}
	if config.CAFile == "" || len(config.SANs) == 0 {
		return errors.New("both ca_file and san are required")
	}
	if slices.Contains(config.SANs, "") {
		return errors.New("a san is empty")
	}
	return files.withFile(config.CAFile, func(path string) error {
		roots, err := pemcerts.Only(path)
		p.issuers = append(p.issuers, clientcert.Issuer{Name: config.Name, Roots: roots.Pool, SANs: config.SANs})
		return err
	})
}

func (p *policy) wantsCertificate(r *http.Request) bool {
	return p.issuers != nil && r.TLS != nil && len(r.TLS.PeerCertificates) > 0
}

// connection remembers what each policy made of the connection's certificate.
type connection struct {
	mu       sync.Mutex
	verdicts map[*policy]certificateVerdict
}

type certificateVerdict struct {
	verifier.Verdict
	until time.Time // zero for a failure, which stands
}

type connectionKey struct{}

func (s *server) trackConnections() {
	s.tracking.Do(func() {
		s.RegisterConnContext(func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, &connection{})
		})
	})
}

// verifyCertificate checks the chain once per connection, and again when it has expired.
func (p *policy) verifyCertificate(r *http.Request, now time.Time) verifier.Verdict {
	c, ok := r.Context().Value(connectionKey{}).(*connection)
	if !ok { // Caddy has no connection hook for HTTP/3
		return p.checkCertificate(r, now).Verdict
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	verdict, known := c.verdicts[p]
	if !known || (verdict.Verified() && now.After(verdict.until)) {
		if c.verdicts == nil {
			c.verdicts = map[*policy]certificateVerdict{}
		}
		verdict = p.checkCertificate(r, now)
		c.verdicts[p] = verdict
	}
	return verdict.Verdict
}

func (p *policy) checkCertificate(r *http.Request, now time.Time) (v certificateVerdict) {
	match, err := clientcert.Verify(p.issuers, r.TLS.PeerCertificates, now)
	if match.Issuer != nil {
		v.Claim.Name = match.Issuer.Name
	}
	var key *keys.Key
	if err == nil {
		key, err = keys.New(r.TLS.PeerCertificates[0].PublicKey)
	}
	switch {
	case err != nil:
		v.Failure = verifier.Failure{Reason: verifier.BadCertificate, Detail: err.Error()}
	case match.Issuer.Denied || p.verifier.Denied[key.Thumbprint]:
		v.Failure = verifier.Failure{Reason: verifier.Denied, Detail: "the certificate is denied"}
	default:
		v.Identity = verifier.Identity{Name: match.Issuer.Name, KeyID: key.Thumbprint, Method: verifier.ByCertificate}
		v.until = match.Until
	}
	return v
}
