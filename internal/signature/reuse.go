package signature

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/edtable"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/memo"
)

// Only fields and bases of the size that real signers send are remembered, which bounds the memory.
const maxRememberedBytes = 1 << 10

// These serve the whole process, since they change only how fast an answer comes.
var (
	tables edtable.Cache
	reused = memo.New[string, *reusedFields](4096) // by Signature, which is the shorter field to hash
)

// TableBytes returns the memory held by precomputed Ed25519 tables.
func TableBytes() int { return tables.Bytes() }

// reusedFields are shared by the requests that repeat a verified signature.
type reusedFields struct {
	text       fieldText
	agents     *agentField
	signatures []httpsig.Signature
	matches    [MaxChecked]atomic.Pointer[match]
}

// match records that a key signed a base. It belongs to the parsed fields, which fix the signature
// and the base's last line, so it applies only to the same key, whole base and signature. It
// replaces the arithmetic and no other check.
type match struct {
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
	if a.buildLines() != nil {
		return ""
	}
	if m := a.knownMatch(key); m != nil {
		return m.algorithm
	}
	base, err := a.signature.AppendParams(a.lines)
	if err != nil {
		return ""
	}
	value := a.signature.AppendValue(base[len(base):])
	if key.Ed25519 == nil {
		return otherAlgorithmUsed(key, a.signature.Alg, base, value)
	}
	if !tables.Verify(key.Ed25519, base, value) {
		return ""
	}
	return httpsig.Ed25519
}

func otherAlgorithmUsed(key *keys.Key, stated httpsig.Algorithm, base, value []byte) httpsig.Algorithm {
	for _, algorithm := range key.Algorithms {
		if (stated == "" || stated == algorithm) && algorithm.Verify(key.Public, base, value) {
			return algorithm
		}
	}
	return ""
}

func (a *attempt) knownMatch(key *keys.Key) *match {
	if a.fields.reused == nil {
		return nil
	}
	m := a.fields.reused.matches[a.index].Load()
	if m != nil && m.thumbprint == key.Thumbprint && slices.Contains(key.Algorithms, m.algorithm) && bytes.Equal(m.lines, a.lines) {
		return m
	}
	return nil
}

// prepareForNext makes the signer's next request cheaper. It is called only for a verified
// signature, so forgeries and replays earn no table and are not remembered.
func (a *attempt) prepareForNext() {
	if a.knownMatch(a.key) != nil {
		return
	}
	if a.key.Ed25519 != nil {
		tables.Credit(a.key.Ed25519)
	}
	if a.reusable() {
		a.remember()
	}
}

func (a *attempt) remember() {
	f := &a.fields
	if max(len(a.lines), len(f.text.signature)) > maxRememberedBytes || (f.agents != nil && !f.agents.small) || !httpsig.Small(f.text.input) {
		return
	}
	if f.reused == nil {
		f.reused = &reusedFields{text: f.text, agents: f.agents}
		for i := range f.signatures {
			f.reused.signatures = append(f.reused.signatures, f.signatures[i].Clone())
		}
		reused.Put(f.text.signature, f.reused)
	}
	f.reused.matches[a.index].Store(&match{a.key.Thumbprint, a.tried.algorithm, bytes.Clone(a.lines)})
}
