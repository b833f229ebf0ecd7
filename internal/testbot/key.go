package testbot

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// Key is a throwaway signing key.
type Key struct {
	Private    crypto.Signer
	Algorithm  httpsig.Algorithm
	Thumbprint string
}

// NewKey returns an Ed25519 key.
func NewKey() *Key { return NewKeyFor(httpsig.Ed25519) }

// NewKeyFor returns a key that signs with algorithm.
func NewKeyFor(algorithm httpsig.Algorithm) *Key {
	var private crypto.Signer
	switch algorithm {
	case httpsig.Ed25519:
		_, private, _ = ed25519.GenerateKey(nil)
	case httpsig.ECDSAP256:
		private = Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	case httpsig.ECDSAP384:
		private = Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
	case httpsig.RSAPSS, httpsig.RSAPKCS1:
		private = Must(rsa.GenerateKey(rand.Reader, 2048))
	}
	sum := Must((&jose.JSONWebKey{Key: private.Public()}).Thumbprint(crypto.SHA256))
	return &Key{private, algorithm, base64.RawURLEncoding.EncodeToString(sum)}
}

// JWK returns the public key, with any further members, such as `"kid":"a"`.
func (k *Key) JWK(members ...string) string {
	text := string(Must(jose.JSONWebKey{Key: k.Private.Public()}.MarshalJSON()))
	return strings.Join(append([]string{strings.TrimSuffix(text, "}")}, members...), ",") + "}"
}

// PrivateJWK returns the whole key.
func (k *Key) PrivateJWK() string { return string(Must(jose.JSONWebKey{Key: k.Private}.MarshalJSON())) }

// PublicPEM returns the public key.
func (k *Key) PublicPEM() []byte {
	return encodePEM("PUBLIC KEY", Must(x509.MarshalPKIXPublicKey(k.Private.Public())))
}

// PrivatePEM returns the whole key as PKCS #8.
func (k *Key) PrivatePEM() []byte { return privatePEM(k.Private) }

// Set returns a JWK Set of these JWKs.
func Set(jwks ...string) string { return `{"keys":[` + strings.Join(jwks, ",") + `]}` }
