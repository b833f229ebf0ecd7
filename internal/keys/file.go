package keys

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

// Pair is a key from a file. Private is nil if the file holds only the public half.
type Pair struct {
	*Key
	Private crypto.Signer
}

// ParsePublic reads public keys in any form that [Read] takes. A private key gives [ErrPrivate].
func ParsePublic(text []byte) (*Set, error) {
	pairs, err := parseFile(text)
	if err != nil {
		return nil, err
	}
	set := &Set{}
	for _, pair := range pairs {
		if pair.Private != nil {
			return nil, ErrPrivate
		}
		set.Keys = append(set.Keys, pair.Key)
	}
	return set, nil
}

// ReadPrivate reads a file that holds one private key.
func ReadPrivate(path string) (Pair, error) {
	pairs, err := Read(path)
	if err != nil {
		return Pair{}, err
	}
	if len(pairs) != 1 {
		return Pair{}, fmt.Errorf("%s: found %d keys; signing needs a file with one", path, len(pairs))
	}
	if pairs[0].Private == nil {
		return Pair{}, fmt.Errorf("%s: it is a public key; signing needs the private one", path)
	}
	if pairs[0].Algorithms[0] == httpsig.RSAPKCS1 {
		return Pair{}, fmt.Errorf("%s: its alg is RS256, but RSA keys sign with PSS here; change alg to PS512", path)
	}
	return pairs[0], nil
}

// Read reads a file of keys, public or private: PEM blocks, a JWK or a JWK Set. Someone chose each
// key in a file, so unlike in a fetched set, one that is unusable is an error.
func Read(path string) ([]Pair, error) { return textfile.Parse(path, MaxSetBytes, parseFile) }

func parseFile(text []byte) (pairs []Pair, err error) {
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		pairs, err = parseJWKs(text)
	} else {
		pairs, err = parsePEM(text)
	}
	if err == nil && len(pairs) == 0 {
		err = errors.New("found no key; expected PEM, a JWK or a JWK Set")
	}
	return pairs, err
}

func parseJWKs(text []byte) ([]Pair, error) {
	entries, _, err := jwkEntries(text)
	if err != nil {
		return nil, err
	}
	pairs := make([]Pair, len(entries))
	for i, entry := range entries {
		if pairs[i], err = parseJWK(entry); err != nil {
			return nil, fmt.Errorf("key %d: %w", i+1, err)
		}
	}
	return pairs, nil
}

func parseJWK(text []byte) (pair Pair, err error) {
	var j jwk
	if err := json.Unmarshal(text, &j); err != nil {
		return pair, err
	}
	if j.D == "" {
		pair.Key, err = j.key("verify")
	} else if pair.Key, err = j.key("sign"); err == nil {
		pair.Private, err = parsePrivateJWK(text)
	}
	return pair, err
}

func parsePEM(text []byte) ([]Pair, error) {
	blocks, err := textfile.PEM(text)
	if err != nil {
		return nil, err
	}
	var pairs []Pair
	for i, block := range blocks {
		if block.Type == "EC PARAMETERS" { // openssl ecparam writes this before the key
			continue
		}
		pair, err := parseBlock(block)
		if err != nil {
			return nil, fmt.Errorf("PEM block %d: %w", i+1, err)
		}
		pairs = append(pairs, pair)
	}
	return pairs, nil
}

func parseBlock(block *pem.Block) (pair Pair, err error) {
	var public crypto.PublicKey
	var private crypto.PrivateKey
	switch block.Type {
	case "PUBLIC KEY":
		public, err = x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		public, err = x509.ParsePKCS1PublicKey(block.Bytes)
	case "PRIVATE KEY":
		private, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	case "RSA PRIVATE KEY":
		private, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case "EC PRIVATE KEY":
		private, err = x509.ParseECPrivateKey(block.Bytes)
	default:
		err = fmt.Errorf(`its type is %.40q; expected "PUBLIC KEY" or an unencrypted "PRIVATE KEY"`, block.Type)
	}
	if err == nil && strings.HasSuffix(block.Type, "PRIVATE KEY") {
		if pair.Private, err = asSigner(private); err == nil {
			public = pair.Private.Public()
		}
	}
	if err == nil {
		pair.Key, err = New(public)
	}
	return pair, err
}

func asSigner(private crypto.PrivateKey) (crypto.Signer, error) {
	signer, ok := private.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return signer, nil
}
