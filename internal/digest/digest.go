// Package digest checks and makes Content-Digest fields (RFC 9530), and holds request bodies in
// bounded memory while they are checked.
package digest

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// Field is the name of the header.
const Field = "Content-Digest"

// algorithms are those that the registry of RFC 9530 marks as active.
var algorithms = map[string]func() hash.Hash{"sha-256": sha256.New, "sha-512": sha512.New}

// Errors that say why a body was not found to match.
var (
	ErrUnsupported = errors.New("the signature covers no sha-256 or sha-512 digest")
	ErrMismatch    = errors.New("the body does not match Content-Digest")
)

// Sums maps algorithm names to digests.
type Sums map[string][]byte

// Parse returns the supported digests among the members of a field that covered accepts.
func Parse(lines []string, covered func(member string) bool) (Sums, error) {
	dictionary, err := httpsig.ParseDictionary(lines)
	if err != nil {
		return nil, fmt.Errorf("field %s is not a dictionary: %w", Field, err)
	}
	sums := Sums{}
	for name := range algorithms {
		member, ok := dictionary.Get(name)
		if !ok || !covered(name) {
			continue
		}
		item, _ := member.(httpsfv.Item)
		if sums[name], ok = item.Value.([]byte); !ok {
			return nil, fmt.Errorf("the %s member of %s is not a byte sequence", name, Field)
		}
	}
	if len(sums) == 0 {
		return nil, ErrUnsupported
	}
	return sums, nil
}

// Check reports whether the content has every one of the digests.
func (want Sums) Check(content ...[]byte) error {
	for name, sum := range want {
		h := algorithms[name]()
		for _, part := range content {
			h.Write(part)
		}
		if !bytes.Equal(h.Sum(nil), sum) {
			return ErrMismatch
		}
	}
	return nil
}

// Of returns the field's value for content.
func Of(content io.Reader) (string, error) {
	h := sha256.New()
	if _, err := io.Copy(h, content); err != nil {
		return "", err
	}
	dictionary := httpsfv.NewDictionary()
	dictionary.Add("sha-256", httpsfv.NewItem(h.Sum(nil)))
	return httpsfv.Marshal(dictionary)
}
