package keys_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

func parse(jwks ...string) *keys.Set {
	return testbot.Must(keys.ParseSet([]byte(testbot.Set(jwks...))))
}

func thumbprints(set *keys.Set) (list []string) {
	for _, key := range set.Keys {
		list = append(list, key.Thumbprint)
	}
	return list
}

func TestRealDirectories(t *testing.T) {
	for _, v := range testenv.JSONVector[[]struct {
		ID, Body    string
		Thumbprints []string
	}](t, "directories.json") {
		set := testbot.Must(keys.ParseSet([]byte(v.Body)))
		if !slices.Equal(thumbprints(set), v.Thumbprints) || set.Unusable != nil {
			t.Errorf("%s: got %v, %v; want %v", v.ID, thumbprints(set), set.Unusable, v.Thumbprints)
		}
		for _, key := range set.Keys {
			if !key.ValidAt(time.Date(2026, 9, 1, 0, 0, 0, 0, time.UTC), 0) || key.IsTestKey() != (v.ID == "cloudflare-demo") {
				t.Errorf("%s: wrong dates or test-key status: %+v", v.ID, key)
			}
		}
	}
}

func rsaJWK(bits int) string {
	n := new(big.Int).SetBit(big.NewInt(1), bits-1, 1)
	return `{"kty":"RSA","e":"AQAB","n":"` + base64.RawURLEncoding.EncodeToString(n.Bytes()) + `"}`
}

func TestUnusableEntryDoesNotSpoilItsSet(t *testing.T) {
	good, other := testbot.NewKey(), testbot.NewKey()
	okp := func(x ...byte) string {
		return `{"kty":"OKP","crv":"Ed25519","x":"` + base64.RawURLEncoding.EncodeToString(append(x, make([]byte, 32-len(x))...)) + `"}`
	}
	p521 := &testbot.Key{Private: testbot.Must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))}
	for name, entry := range map[string]string{
		"identity point": okp(1), "order four": okp(), "off the curve": okp(2),
		"short":  `{"kty":"OKP","crv":"Ed25519","x":"AA"}`,
		"X25519": strings.Replace(other.JWK(), "Ed25519", "X25519", 1), "P-521": p521.JWK(),
		"exponent 1": strings.Replace(rsaJWK(2048), "AQAB", "AQ", 1), "small RSA": rsaJWK(2047), "huge RSA": rsaJWK(8193), "secret": `{"kty":"oct","k":"c2VjcmV0"}`,
		"private": other.PrivateJWK(), "for encryption": other.JWK(`"use":"enc"`), "no verify": other.JWK(`"key_ops":["sign"]`),
		"no operations": other.JWK(`"key_ops":[]`), "other alg": other.JWK(`"alg":"ES256"`), "HMAC": other.JWK(`"alg":"HS256"`),
		"unreadable exp": other.JWK(`"exp":"soon"`), "not an object": "7", "null": "null",
	} {
		if set := parse(entry, good.JWK()); !slices.Equal(thumbprints(set), []string{good.Thumbprint}) || len(set.Unusable) != 1 {
			t.Errorf("%s: got keys %v, unusable %v", name, thumbprints(set), set.Unusable)
		}
	}
	if set := parse(other.JWK(), other.PrivateJWK()); len(set.Keys) != 0 {
		t.Error("a key is usable though its private half is published beside it")
	}
	if set := parse(rsaJWK(2048), rsaJWK(8192)); len(set.Keys) != 2 {
		t.Errorf("RSA keys at the limits: %v", set.Unusable)
	}
}

func readPublic(path string) (*keys.Set, error) {
	return textfile.Parse(path, keys.MaxSetBytes, keys.ParsePublic)
}

func TestSmallOrderKeyInPEM(t *testing.T) {
	block, _ := pem.Decode(testbot.NewKey().PublicPEM())
	clear(block.Bytes[len(block.Bytes)-32:])
	if _, err := readPublic(save(t, string(pem.EncodeToMemory(block)))); !strings.Contains(fmt.Sprint(err), "small order") {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsAKeySet(t *testing.T) {
	key := testbot.NewKey()
	many := func(n int) string { return testbot.Set(slices.Repeat([]string{key.JWK()}, n)...) }
	for text, want := range map[string]int{`{"keys":[]}`: 0, key.JWK(`"x5c":["junk"]`, `"purpose":"ai"`): 1, many(64): 64} {
		if set, err := keys.ParseSet([]byte(text)); err != nil || len(set.Keys) != want {
			t.Errorf("%.60s: got %v, %v", text, set, err)
		}
	}
	for _, text := range []string{
		"", "null", "[]", "<html>", `{"error":"busy"}`, `{"keys":null}`, `{"keys":{}}`, key.PrivateJWK(), many(65),
		many(1) + strings.Repeat(" ", keys.MaxSetBytes),
	} {
		if set, err := keys.ParseSet([]byte(text)); err == nil {
			t.Errorf("%.60s is a key set: %v", text, set)
		}
	}
}

func TestAlg(t *testing.T) {
	ed, rsaKey := testbot.NewKey(), testbot.NewKeyFor(httpsig.RSAPSS)
	for jwk, want := range map[string]string{
		ed.JWK(`"alg":"EdDSA"`): "[ed25519]", ed.JWK(`"alg":"Ed25519"`): "[ed25519]", ed.JWK(`"alg":"ed25519"`): "[ed25519]",
		rsaKey.JWK(): "[rsa-pss-sha512 rsa-v1_5-sha256]", rsaKey.JWK(`"alg":"RS256"`): "[rsa-v1_5-sha256]",
		rsaKey.JWK(`"alg":"PS512"`): "[rsa-pss-sha512]", rsaKey.JWK(`"alg":"rsa-pss-sha512"`): "[rsa-pss-sha512]",
		testbot.NewKeyFor(httpsig.ECDSAP384).JWK(`"alg":"ES384"`): "[ecdsa-p384-sha384]",
	} {
		if got := fmt.Sprint(parse(jwk).Keys[0].Algorithms); got != want {
			t.Errorf("%s: got %s, want %s", jwk, got, want)
		}
	}
}

func TestDates(t *testing.T) {
	key, now := testbot.NewKey(), time.Unix(1_800_000_000, 0)
	for member, want := range map[string]bool{
		`"exp":1800000001`: true, `"exp":1800000000`: false, `"exp":0`: false, `"exp":-1`: false, `"exp":1e999`: true,
		`"exp":1799999999000`: false, `"exp":1800000001000`: true, `"exp":1800000001.5`: true,
		`"nbf":1800000060`: true, `"nbf":1800000061`: false, `"nbf":1700000000000`: true,
	} {
		if got := parse(key.JWK(member)).Keys[0].ValidAt(now, time.Minute); got != want {
			t.Errorf("%s: valid is %v", member, got)
		}
	}
}

func TestThumbprintComesBeforeKid(t *testing.T) {
	impostor, key := testbot.NewKey(), testbot.NewKey()
	set := parse(impostor.JWK(`"kid":"`+key.Thumbprint+`"`), key.JWK(`"kid":"short"`))
	if set.Find(key.Thumbprint) != set.Keys[1] || set.Find("short") != set.Keys[1] || set.Find("other") != nil {
		t.Error("a lookup gave the wrong key")
	}
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	a, b := testbot.NewKey(), testbot.NewKeyFor(httpsig.RSAPSS)
	pkcs1 := pem.EncodeToMemory(&pem.Block{Type: "RSA PUBLIC KEY", Bytes: x509.MarshalPKCS1PublicKey(b.Private.Public().(*rsa.PublicKey))})
	for _, clean := range []string{string(a.PublicPEM()) + string(pkcs1), "{\"keys\":[\n" + a.JWK() + ",\n" + b.JWK() + "\n]}\n"} {
		for name, text := range map[string]string{
			"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
			"blank lines": "\n" + strings.ReplaceAll(clean, "\n", "\n\n"), "stray spaces": "  " + strings.ReplaceAll(clean, "\n", " \n\t "),
			"no final newline": strings.TrimSpace(clean), "BOM": "\ufeff" + clean,
			"UTF-16": testbot.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		} {
			if set, err := readPublic(save(t, text)); err != nil || !slices.Equal(thumbprints(set), []string{a.Thumbprint, b.Thumbprint}) {
				t.Errorf("%s of %.12q: %v", name, clean, err)
			}
		}
	}
}

func TestBadFiles(t *testing.T) {
	key := testbot.NewKey()
	public := string(key.PublicPEM())
	for text, want := range map[string]string{
		"": "found no key", "ssh-ed25519 AAAA": "found no key", `{"keys":[]}`: "found no key", "{": "not a JSON key set",
		public[:60] + "\n" + public: "damaged", string(testbot.NewCA().PEM()): `its type is "CERTIFICATE"`,
		testbot.Set(key.JWK(), key.JWK(`"use":"enc"`)): "key 2: its use", strings.Repeat("x", keys.MaxSetBytes+1): "limit of 256 KiB",
	} {
		if _, err := readPublic(save(t, text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestPrivateFiles(t *testing.T) {
	key := testbot.NewKey()
	for _, text := range []string{string(key.PrivatePEM()), key.PrivateJWK(), testbot.Set(key.PrivateJWK())} {
		path := save(t, text)
		if pair, err := keys.ReadPrivate(path); err != nil || pair.Thumbprint != key.Thumbprint {
			t.Errorf("%.20s: %v", text, err)
		}
		if _, err := readPublic(path); !errors.Is(err, keys.ErrPrivate) {
			t.Errorf("%.20s as a public key: %v", text, err)
		}
	}
	rs256 := strings.Replace(testbot.NewKeyFor(httpsig.RSAPKCS1).PrivateJWK(), "{", `{"alg":"RS256",`, 1)
	if _, err := keys.ReadPrivate(save(t, rs256)); !strings.Contains(fmt.Sprint(err), "change alg to PS512") {
		t.Errorf("got %v", err)
	}
	if _, err := keys.ReadPrivate(save(t, key.JWK())); !strings.Contains(fmt.Sprint(err), "it is a public key") {
		t.Errorf("got %v", err)
	}
}

// FuzzParseSet checks that every key which parses can be found, used and published again.
func FuzzParseSet(f *testing.F) {
	f.Add(testbot.Set(testbot.NewKey().JWK(`"exp":1e12`), testbot.NewKeyFor(httpsig.ECDSAP256).JWK(`"kid":"a"`), rsaJWK(2048)))
	f.Add(testbot.NewKey().PrivateJWK())
	f.Add(string(testbot.NewKey().PublicPEM()) + string(testbot.NewKeyFor(httpsig.ECDSAP256).PrivatePEM()))
	f.Fuzz(func(t *testing.T, text string) {
		var found []*keys.Key
		if set, err := keys.ParseSet([]byte(text)); err == nil {
			found = set.Keys
		}
		pairs, _ := keys.Parse([]byte(text))
		for _, pair := range pairs {
			found = append(found, pair.Key)
		}
		for _, key := range found {
			if key.Algorithms[0].Verify(key.Public, []byte("base"), make([]byte, 64)) {
				t.Fatalf("zeros are a signature by %s", key.Thumbprint)
			}
			again, err := keys.ParseSet(testbot.Must(keys.MarshalSet([]*keys.Key{key})))
			if err != nil || again.Find(key.Thumbprint) == nil {
				t.Fatalf("%s did not survive publishing: %v", key.Thumbprint, err)
			}
		}
	})
}

func TestFindPassesOverKeysThatDidNotSign(t *testing.T) {
	a, b, c := &keys.Key{Thumbprint: "a", ID: "kid"}, &keys.Key{Thumbprint: "b", ID: "kid"}, &keys.Key{Thumbprint: "kid"}
	set := &keys.Set{Keys: []*keys.Key{a, {Thumbprint: "other"}, b, c}}
	var tried []*keys.Key
	for _, want := range []*keys.Key{c, a, b, nil} {
		if got := set.Find("kid", tried...); got != want {
			t.Fatalf("after %d keys: got %v, want %v", len(tried), got, want)
		}
		tried = append(tried, want)
	}
}
