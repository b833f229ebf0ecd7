// Package clientcert identifies a bot by its TLS client certificate.
package clientcert

import (
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Issuer is one trusted bot: the authorities that may certify it, and the names it may have.
type Issuer struct {
	Name   string
	Roots  *x509.CertPool
	SANs   []string
	Denied bool
}

// Match is a certificate that passed.
type Match struct {
	Issuer *Issuer
	// Until is when the first certificate in its chain expires.
	Until time.Time
}

var errWrongName = errors.New("the certificate has no subject alternative name that is trusted here")

// Verify returns the first issuer for which the peer's chain is valid for client authentication.
// TLS has already proved that the peer holds the first certificate's key.
func Verify(issuers []Issuer, peer []*x509.Certificate, now time.Time) (Match, error) {
	options := x509.VerifyOptions{
		Intermediates: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, certificate := range peer[1:] {
		options.Intermediates.AddCert(certificate)
	}
	failure := errWrongName
	for i := range issuers {
		issuer := &issuers[i]
		if !slices.ContainsFunc(issuer.SANs, func(san string) bool { return hasName(peer[0], san) }) {
			continue
		}
		options.Roots = issuer.Roots
		chains, err := peer[0].Verify(options)
		if err == nil {
			return Match{issuer, lastExpiry(chains)}, nil
		}
		failure = describe(err)
	}
	return Match{}, failure
}

// hasName compares whole names: a wildcard certificate does not speak for every bot of a domain.
func hasName(c *x509.Certificate, san string) bool {
	same := func(name string) bool { return strings.EqualFold(name, san) }
	return slices.ContainsFunc(c.DNSNames, same) || slices.ContainsFunc(c.EmailAddresses, same) ||
		slices.ContainsFunc(c.URIs, func(u *url.URL) bool { return u.String() == san }) ||
		slices.ContainsFunc(c.IPAddresses, net.ParseIP(san).Equal)
}

// lastExpiry returns how long the longest-lived chain holds.
func lastExpiry(chains [][]*x509.Certificate) (until time.Time) {
	for _, chain := range chains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(until) {
			until = first.NotAfter
		}
	}
	return until
}

// describe leaves out the names of our authorities, which x509 puts in its errors.
func describe(err error) error {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		switch invalid.Reason {
		case x509.Expired:
			return errors.New("a certificate in the chain has expired or is not yet valid")
		case x509.IncompatibleUsage:
			return errors.New("the certificate is not for client authentication")
		default:
		}
	}
	return errors.New("the certificate does not chain to an authority that is trusted for its name")
}
