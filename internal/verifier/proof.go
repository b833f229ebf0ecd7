package verifier

import (
	"bytes"
	"crypto/ed25519"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/edtable"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// tables serves the whole process, since it changes only how fast an answer comes.
var tables edtable.Cache

// TableBytes returns the memory held by precomputed Ed25519 tables.
func TableBytes() int { return tables.Bytes() }

// proof records that a key signed a base. It hangs on the parsed fields, which fix the signature
// and the base's last line, so a proof applies only to the same key, whole base and signature.
// It replaces the arithmetic and no other check.
type proof struct {
	thumbprint string
	algorithm  httpsig.Algorithm
	lines      []byte
}

// signedBy reports whether key made the signature.
func (a *attempt) signedBy(key *keys.Key) bool {
	if a.tried.key != key {
		a.tried.key, a.tried.algorithm = key, a.algorithmUsed(key)
	}
	return a.tried.algorithm != ""
}

// algorithmUsed returns the algorithm with which key made the signature, or "" if it did not.
func (a *attempt) algorithmUsed(key *keys.Key) httpsig.Algorithm {
	if p := a.knownProof(key); p != nil {
		return p.algorithm
	}
	base, err := a.signature.AppendParams(a.lines)
	if err != nil {
		return ""
	}
	if public, ok := key.Public.(ed25519.PublicKey); ok {
		if tables.Verify(public, base, a.signature.Value) {
			return httpsig.Ed25519
		}
		return ""
	}
	for _, algorithm := range key.Algorithms {
		if (a.signature.Alg == "" || a.signature.Alg == algorithm) && algorithm.Verify(key.Public, base, a.signature.Value) {
			return algorithm
		}
	}
	return ""
}

func (a *attempt) knownProof(key *keys.Key) *proof {
	p := a.fields.proofs[a.index].Load()
	if p != nil && p.thumbprint == key.Thumbprint && slices.Contains(key.Algorithms, p.algorithm) && bytes.Equal(p.lines, a.lines) {
		return p
	}
	return nil
}

// prepareForNext makes the signer's next request cheaper. It is called only for a verified
// signature, so forgeries and replays earn no table and leave no proof.
func (a *attempt) prepareForNext() {
	if a.knownProof(a.key) != nil {
		return
	}
	if public, ok := a.key.Public.(ed25519.PublicKey); ok {
		tables.Credit(public)
	}
	if a.reusable() && len(a.lines) <= maxRememberedBytes && a.fields.remember() {
		a.fields.proofs[a.index].Store(&proof{a.key.Thumbprint, a.tried.algorithm, bytes.Clone(a.lines)})
	}
}
