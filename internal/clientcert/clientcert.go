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

// Bot is one trusted bot: the authorities that may certify it, and the names it may have.
type Bot struct {
	Name   string
	Roots  *x509.CertPool
	SANs   []string
	Denied bool
}

// Match is the bot that a certificate names.
type Match struct {
	Bot *Bot
	// Until is when the first certificate in its chain expires.
	Until time.Time
}

var (
	errWrongName  = errors.New("the certificate has no subject alternative name that is trusted here")
	errWrongUsage = errors.New("the certificate is not for client authentication")
)

// Verify returns the bot for which the peer's chain is valid for client authentication: a denied
// one if there is any, and else the first. With an error, the bot is only the one claimed, or nil.
// TLS has already proved that the peer holds the first certificate's key.
func Verify(bots []Bot, peer []*x509.Certificate, now time.Time) (match Match, err error) {
	err = errWrongName
	for i := range bots {
		bot := &bots[i]
		if (err == nil && !bot.Denied) || !slices.ContainsFunc(bot.SANs, func(san string) bool { return hasName(peer[0], san) }) {
			continue
		}
		if until, failure := verifyChain(bot.Roots, peer, now); failure == nil || match.Bot == nil {
			match, err = Match{bot, until}, failure
		}
	}
	return match, err
}

// hasName compares whole names: a wildcard certificate does not speak for every bot of a domain.
// It compares only names of san's kind, as an authority's name constraints apply kind by kind.
func hasName(c *x509.Certificate, san string) bool {
	same := func(name string) bool { return strings.EqualFold(name, san) }
	switch ip := net.ParseIP(san); {
	case ip != nil:
		return slices.ContainsFunc(c.IPAddresses, ip.Equal)
	case strings.Contains(san, ":"):
		return slices.ContainsFunc(c.URIs, func(u *url.URL) bool { return u.String() == san })
	case strings.Contains(san, "@"):
		return slices.ContainsFunc(c.EmailAddresses, same)
	}
	return slices.ContainsFunc(c.DNSNames, same)
}

func verifyChain(roots *x509.CertPool, peer []*x509.Certificate, now time.Time) (until time.Time, err error) {
	// RFC 8446, section 4.4.2.2. x509 checks only the extended key usage.
	if usage := peer[0].KeyUsage; usage != 0 && usage&x509.KeyUsageDigitalSignature == 0 {
		return until, errWrongUsage
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range peer[1:] {
		intermediates.AddCert(certificate)
	}
	chains, err := peer[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return until, describe(err)
	}
	return lastExpiry(chains), nil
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
			return errWrongUsage
		default:
		}
	}
	return errors.New("the certificate does not chain to an authority that is trusted for its name")
}
