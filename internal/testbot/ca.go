// Package testbot makes throwaway bots, key directories and certificates on loopback, for tests,
// benchmarks and the demo. It panics where a caller could do nothing else.
package testbot

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Must returns value, and panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// CA is a certificate authority.
type CA struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// NewCA returns a root that is valid for a day.
func NewCA() *CA {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "throwaway CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	return &CA{Must(x509.ParseCertificate(Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))), key}
}

// PEM returns the CA's certificate.
func (ca *CA) PEM() []byte { return encodePEM("CERTIFICATE", ca.Certificate.Raw) }

// Pool returns the CA as the only root.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.Certificate)
	return pool
}

// Issue signs template for a new key. Unless the template says otherwise, it is valid as long as the CA.
func (ca *CA) Issue(template *x509.Certificate) tls.Certificate {
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = ca.Certificate.NotBefore, ca.Certificate.NotAfter
	}
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	der := Must(x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.Key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: Must(x509.ParseCertificate(der))}
}

// Server returns a server certificate for these names and IP addresses.
func (ca *CA) Server(hosts ...string) tls.Certificate {
	template := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.Issue(template)
}

// Bundle returns the certificate and its key as one PEM file.
func Bundle(c tls.Certificate) []byte {
	return append(encodePEM("CERTIFICATE", c.Certificate[0]), privatePEM(c.PrivateKey)...)
}

func privatePEM(key crypto.PrivateKey) []byte {
	return encodePEM("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key)))
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
