package proxy

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

const (
	organization = "web-bot-auth proxy"
	caYears      = 10
	maxCABytes   = 1 << 20
)

// CA is the certificate authority that the proxy's clients trust. Its file is PEM: the root
// certificate, and then its private key as PKCS #8.
type CA struct {
	root *x509.Certificate
	key  crypto.PrivateKey
}

// OpenCA reads the CA in a file, and first makes it if there is no such file. It never replaces one,
// since clients have been told to trust it.
func OpenCA(path string) (*CA, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := createCA(path); err != nil {
			return nil, fmt.Errorf("making the proxy's CA: %w", err)
		}
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: the proxy's CA must be a file", path)
	case info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows":
		return nil, fmt.Errorf("%s: other users have access to the CA's private key; run chmod 600 on it", path)
	}
	text, err := textfile.Read(path, maxCABytes)
	if err != nil {
		return nil, err
	}
	ca, err := parseCA(text)
	if err != nil { // The file may be something precious that was named by mistake, such as the bot's key.
		return nil, fmt.Errorf("%s: %w; restore the file, or name a new one with --ca-store to get a new CA, which clients must then trust", path, err)
	}
	if err := ca.checkDates(); err != nil {
		return nil, fmt.Errorf("%s: %w; restore the file, or delete it to get a new CA, which clients must then trust", path, err)
	}
	return ca, nil
}

func parseCA(text []byte) (*CA, error) {
	blocks, err := textfile.PEM(text)
	if err != nil {
		return nil, err
	}
	var clean []byte
	for _, block := range blocks {
		clean = append(clean, pem.EncodeToMemory(block)...)
	}
	pair, err := tls.X509KeyPair(clean, clean)
	if err != nil {
		return nil, fmt.Errorf("expected a CA's certificate and its private key: %w", err)
	}
	if !pair.Leaf.IsCA {
		return nil, errors.New("the certificate is not a CA's")
	}
	return &CA{pair.Leaf, pair.PrivateKey}, nil
}

func (ca *CA) checkDates() error {
	switch now := time.Now(); {
	case now.After(ca.root.NotAfter):
		return fmt.Errorf("the proxy's CA expired on %s", ca.root.NotAfter.Format(time.DateOnly))
	case now.Before(ca.root.NotBefore):
		return fmt.Errorf("by this machine's clock, the proxy's CA is not valid until %s", ca.root.NotBefore.Format(time.DateOnly))
	}
	return nil
}

// createCA makes the file appear whole or not at all. If another proxy is quicker, its file stays.
func createCA(path string) error {
	text, err := generateCA()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".proxy-ca-*") // Its mode is 0600.
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func generateCA() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		// The random part tells the roots of several proxies apart in one bundle.
		Subject:   pkix.Name{Organization: []string{organization}, CommonName: organization + " CA " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockMargin), NotAfter: time.Now().AddDate(caYears, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	root, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(certificatePEM(root), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// SPKIHash returns the hash of the CA's public key, as Chromium's flags take it.
func (ca *CA) SPKIHash() string {
	sum := sha256.Sum256(ca.root.RawSubjectPublicKeyInfo)
	return base64.StdEncoding.EncodeToString(sum[:])
}

// WriteRoot saves the certificate that clients must trust. It overwrites nothing but the root of an
// earlier CA, so that a slip on the command line destroys neither a key nor a bundle of roots.
func (ca *CA) WriteRoot(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s: the root certificate must be written to a file", path)
	}
	root := certificatePEM(ca.root.Raw)
	old, err := textfile.Read(path, maxCABytes)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case bytes.Equal(old, root):
		return nil
	case len(old) > 0 && !isProxyRoot(old):
		return fmt.Errorf("%s holds something other than a proxy's root certificate; choose another file to write it to", path)
	}
	return os.WriteFile(path, root, 0o644)
}

func isProxyRoot(text []byte) bool {
	blocks, err := textfile.PEM(text)
	if err != nil || len(blocks) != 1 {
		return false
	}
	certificate, err := x509.ParseCertificate(blocks[0].Bytes)
	return err == nil && slices.Contains(certificate.Subject.Organization, organization)
}
