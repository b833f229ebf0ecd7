package httpsig

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/asn1"
	"math/big"
)

// Algorithm is a name from the HTTP Signature Algorithms registry.
type Algorithm string

// The asymmetric algorithms of section 3.3. HMAC is left out: a shared secret identifies nobody.
const (
	Ed25519   Algorithm = "ed25519"
	ECDSAP256 Algorithm = "ecdsa-p256-sha256"
	ECDSAP384 Algorithm = "ecdsa-p384-sha384"
	RSAPSS    Algorithm = "rsa-pss-sha512"
	RSAPKCS1  Algorithm = "rsa-v1_5-sha256"
)

// Algorithms returns those that key can be used with, the preferred one first.
func Algorithms(key crypto.PublicKey) []Algorithm {
	switch key := key.(type) {
	case ed25519.PublicKey:
		return []Algorithm{Ed25519}
	case *rsa.PublicKey:
		return []Algorithm{RSAPSS, RSAPKCS1}
	case *ecdsa.PublicKey:
		switch key.Curve {
		case elliptic.P256():
			return []Algorithm{ECDSAP256}
		case elliptic.P384():
			return []Algorithm{ECDSAP384}
		}
	}
	return nil
}

// digest returns what the algorithm signs. Ed25519 signs the base itself.
func (a Algorithm) digest(base []byte) (crypto.Hash, []byte) {
	switch a {
	case ECDSAP256, RSAPKCS1:
		sum := sha256.Sum256(base)
		return crypto.SHA256, sum[:]
	case ECDSAP384:
		sum := sha512.Sum384(base)
		return crypto.SHA384, sum[:]
	case RSAPSS:
		sum := sha512.Sum512(base)
		return crypto.SHA512, sum[:]
	default:
		return 0, base
	}
}

// Verify reports whether signature is key's over base. The algorithm is one of the key's [Algorithms].
func (a Algorithm) Verify(key crypto.PublicKey, base, signature []byte) bool {
	hash, digest := a.digest(base)
	switch key := key.(type) {
	case ed25519.PublicKey:
		return ed25519.Verify(key, base, signature)
	case *ecdsa.PublicKey:
		n := hash.Size() // also the size of the curve's scalars
		return len(signature) == 2*n &&
			ecdsa.Verify(key, digest, new(big.Int).SetBytes(signature[:n]), new(big.Int).SetBytes(signature[n:]))
	case *rsa.PublicKey:
		if a == RSAPSS {
			// Any salt length: section 3.3.1 says 64 bytes, but Node.js signers use the longest that fits.
			return rsa.VerifyPSS(key, hash, digest, signature, nil) == nil
		}
		return rsa.VerifyPKCS1v15(key, hash, digest, signature) == nil
	}
	return false
}

// Sign signs base. The algorithm is one of the key's [Algorithms].
func (a Algorithm) Sign(key crypto.Signer, base []byte) ([]byte, error) {
	hash, digest := a.digest(base)
	var opts crypto.SignerOpts = hash
	if a == RSAPSS {
		opts = &rsa.PSSOptions{Hash: hash, SaltLength: rsa.PSSSaltLengthEqualsHash}
	}
	signature, err := key.Sign(rand.Reader, digest, opts)
	if err != nil || (a != ECDSAP256 && a != ECDSAP384) {
		return signature, err
	}

	// Section 3.3.4 wants r and s side by side, where a crypto.Signer gives ASN.1.
	var pair struct{ R, S *big.Int }
	if _, err := asn1.Unmarshal(signature, &pair); err != nil {
		return nil, err
	}
	n := hash.Size()
	signature = make([]byte, 2*n)
	pair.R.FillBytes(signature[:n])
	pair.S.FillBytes(signature[n:])
	return signature, nil
}
