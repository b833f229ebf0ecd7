package keys

import (
	"crypto"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// material is the part of a JWK that is the public key. Only this part is given to go-jose, so
// that a member which we never use, such as x5c, cannot spoil a key.
type material struct {
	Kty string `json:"kty"`
	Crv string `json:"crv,omitempty"`
	X   string `json:"x,omitempty"`
	Y   string `json:"y,omitempty"`
	N   string `json:"n,omitempty"`
	E   string `json:"e,omitempty"`
}

type jwk struct {
	material
	D      string      `json:"d,omitempty"`
	Kid    string      `json:"kid,omitempty"`
	Alg    string      `json:"alg,omitempty"`
	Use    string      `json:"use,omitempty"`
	KeyOps []string    `json:"key_ops,omitempty"`
	Nbf    json.Number `json:"nbf,omitempty"`
	Exp    json.Number `json:"exp,omitempty"`
}

// joseNames maps the alg values of JOSE, in lower case, to those of RFC 9421.
var joseNames = map[string]httpsig.Algorithm{
	"eddsa": httpsig.Ed25519, "es256": httpsig.ECDSAP256, "es384": httpsig.ECDSAP384,
	"ps512": httpsig.RSAPSS, "rs256": httpsig.RSAPKCS1,
}

func (m material) key() (*Key, error) {
	switch m.Kty {
	case "":
		return nil, errors.New("not a JWK: it has no kty")
	case "RSA":
		return m.rsaKey()
	}
	text, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	var decoded jose.JSONWebKey
	if err := decoded.UnmarshalJSON(text); err != nil {
		return nil, fmt.Errorf("unusable key of type %.16q: %.200q", m.Kty, err.Error())
	}
	return New(decoded.Key)
}

// rsaKey does without go-jose, whose limit of 4096 bits can be raised only for the whole process.
func (m material) rsaKey() (*Key, error) {
	n, nErr := base64.RawURLEncoding.DecodeString(m.N)
	e, eErr := base64.RawURLEncoding.DecodeString(m.E)
	exponent := new(big.Int).SetBytes(e)
	if nErr != nil || eErr != nil || exponent.BitLen() > 31 {
		return nil, errors.New("the RSA key's n or e is not a base64url number of a usable size")
	}
	return New(&rsa.PublicKey{N: new(big.Int).SetBytes(n), E: int(exponent.Int64())})
}

// key returns the public key, restricted as the JWK says, if it may be used for operation.
func (j *jwk) key(operation string) (*Key, error) {
	key, err := j.material.key()
	if err != nil {
		return nil, err
	}
	if j.Use != "" && j.Use != "sig" {
		return nil, fmt.Errorf(`its use is %.32q, not "sig"`, j.Use)
	}
	if j.KeyOps != nil && !slices.Contains(j.KeyOps, operation) {
		return nil, fmt.Errorf("its key_ops lack %q", operation)
	}
	if name := strings.ToLower(j.Alg); name != "" {
		algorithm, ok := joseNames[name]
		if !ok {
			algorithm = httpsig.Algorithm(name)
		}
		if !slices.Contains(key.Algorithms, algorithm) {
			return nil, fmt.Errorf("its alg %.32q does not fit the key, or is not an algorithm of RFC 9421", j.Alg)
		}
		key.Algorithms = []httpsig.Algorithm{algorithm}
	}
	key.ID, key.NotBefore, key.Expires = j.Kid, date(j.Nbf), date(j.Exp)
	return key, nil
}

// MillisecondsFrom tells Unix times in milliseconds by their size: as seconds, they would lie
// beyond the year 33000.
const MillisecondsFrom = 1e12

// date reads Unix time, which some directories publish in milliseconds.
func date(number json.Number) time.Time {
	if number == "" {
		return time.Time{}
	}
	const year9999 = 253402300799
	seconds, _ := number.Float64() // only ever out of range, and then infinite
	if seconds >= MillisecondsFrom {
		seconds /= 1000
	}
	return time.Unix(int64(max(0, min(seconds, year9999))), 0)
}

func parsePrivateJWK(text []byte) (crypto.Signer, error) {
	var decoded jose.JSONWebKey
	if err := decoded.UnmarshalJSON(text); err != nil {
		return nil, err
	}
	return asSigner(decoded.Key)
}

// MarshalSet returns the JWK Set that publishes these keys, each with its thumbprint as kid.
func MarshalSet(list []*Key) ([]byte, error) {
	entries := make([]jwk, len(list))
	for i, key := range list {
		text, err := jose.JSONWebKey{Key: key.Public}.MarshalJSON()
		if err != nil {
			return nil, err
		}
		entry := jwk{Kid: key.Thumbprint, Use: "sig", Nbf: unix(key.NotBefore), Exp: unix(key.Expires)}
		if err := json.Unmarshal(text, &entry.material); err != nil {
			return nil, err
		}
		entries[i] = entry
	}
	return json.Marshal(map[string][]jwk{"keys": entries})
}

func unix(t time.Time) json.Number {
	if t.IsZero() {
		return ""
	}
	return json.Number(fmt.Sprint(t.Unix()))
}
