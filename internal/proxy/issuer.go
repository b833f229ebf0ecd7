package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/maypok86/otter/v2"
)

const (
	maxCertificates     = 1024
	maxHostBytes        = 253
	certificateLifetime = 7 * 24 * time.Hour
	// clockMargin is how far a client's clock may differ from the proxy's.
	clockMargin = 24 * time.Hour
)

// issuer makes the certificates that the proxy shows its clients, and keeps those most in use.
type issuer struct {
	ca    *CA
	key   *ecdsa.PrivateKey // All the certificates share it, and it is never stored.
	cache *otter.Cache[string, *tls.Certificate]
}

func newIssuer(ca *CA) (*issuer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cache, err := otter.New(&otter.Options[string, *tls.Certificate]{MaximumSize: maxCertificates})
	if err != nil {
		return nil, err
	}
	return &issuer{ca, key, cache}, nil
}

// certificate returns a certificate for a host name or an IP address.
func (i *issuer) certificate(host string) (*tls.Certificate, error) {
	if len(host) > maxHostBytes {
		return nil, fmt.Errorf("the host name is longer than %d bytes", maxHostBytes)
	}
	if err := i.ca.checkDates(); err != nil {
		return nil, err
	}
	host = strings.ToLower(host)
	if cached, ok := i.cache.GetIfPresent(host); ok && time.Until(cached.Leaf.NotAfter) > clockMargin {
		return cached, nil
	}
	certificate, err := i.issue(host)
	if err != nil {
		return nil, fmt.Errorf("making a certificate for %q: %w", host, err)
	}
	i.cache.Set(host, certificate)
	return certificate, nil
}

func (i *issuer) issue(host string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{organization}},
		NotBefore: time.Now().Add(-clockMargin), NotAfter: time.Now().Add(certificateLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, i.ca.root, i.key.Public(), i.ca.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	// The root is sent too, because Chromium looks for the key that it was told to trust in the chain.
	return &tls.Certificate{Certificate: [][]byte{der, i.ca.root.Raw}, PrivateKey: i.key, Leaf: leaf}, nil
}
