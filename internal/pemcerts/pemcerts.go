// Package pemcerts reads files of certificate authorities.
package pemcerts

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// MaxBytes is the size of the largest file.
const MaxBytes = 4 << 20

// Roots are trusted certificates. The zero value stands for the system's.
type Roots struct {
	Pool *x509.CertPool
	// Fingerprint changes when the file does.
	Fingerprint string
}

// Only trusts the certificates in a file and no others.
func Only(path string) (Roots, error) { return read(x509.NewCertPool(), path) }

// WithSystem trusts the certificates in a file besides the system's.
func WithSystem(path string) (Roots, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return Roots{}, err
	}
	return read(pool, path)
}

// Parse returns the certificates in PEM text, and no others.
func Parse(text []byte) (*x509.CertPool, error) {
	roots, err := add(x509.NewCertPool(), text)
	return roots.Pool, err
}

// ParseWithSystem returns the certificates in PEM text besides the system's.
func ParseWithSystem(text []byte) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	roots, err := add(pool, text)
	return roots.Pool, err
}

func read(pool *x509.CertPool, path string) (Roots, error) {
	return textfile.Parse(path, MaxBytes, func(text []byte) (Roots, error) { return add(pool, text) })
}

func add(pool *x509.CertPool, text []byte) (Roots, error) {
	blocks, err := textfile.PEM(text)
	if err != nil {
		return Roots{}, err
	}
	found := false
	for i, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return Roots{}, fmt.Errorf("PEM block %d: %w", i+1, err)
		}
		pool.AddCert(certificate)
		found = true
	}
	if !found {
		return Roots{}, errors.New("found no PEM certificate")
	}
	return Roots{pool, fmt.Sprintf("%x", sha256.Sum256(text))}, nil
}
