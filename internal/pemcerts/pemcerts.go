// Package pemcerts reads files of certificate authorities.
package pemcerts

import (
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// MaxBytes is the size of the largest file.
const MaxBytes = 4 << 20

// WithSystem returns the certificates in a file besides the system's.
func WithSystem(path string) (*x509.CertPool, error) {
	return textfile.Parse(path, MaxBytes, ParseWithSystem)
}

// Parse returns the certificates in PEM text, and no others.
func Parse(text []byte) (*x509.CertPool, error) { return add(x509.NewCertPool(), text) }

// ParseWithSystem returns the certificates in PEM text besides the system's.
func ParseWithSystem(text []byte) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	return add(pool, text)
}

func add(pool *x509.CertPool, text []byte) (*x509.CertPool, error) {
	blocks, err := textfile.PEM(text)
	if err != nil {
		return nil, err
	}
	found := false
	for i, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d: %w", i+1, err)
		}
		pool.AddCert(certificate)
		found = true
	}
	if !found {
		return nil, errors.New("found no PEM certificate")
	}
	return pool, nil
}
