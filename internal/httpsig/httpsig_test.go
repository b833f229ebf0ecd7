package httpsig_test

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func parseOne(input string) httpsig.Signature {
	return testbot.Must(httpsig.Parse([]string{"s=" + input}, []string{"s=:AA==:"}, "", 1))[0]
}

// valueOf returns the value that a component has in the base.
func valueOf(id string, m *httpsig.Message) (string, error) {
	s := parseOne("(" + id + ")")
	if s.Err != nil {
		return "", s.Err
	}
	line, err := s.AppendComponents(nil, m)
	return strings.TrimSuffix(strings.TrimPrefix(string(line), id+": "), "\n"), err
}

func sample(target string) *httpsig.Message {
	return &httpsig.Message{
		Method: "POST", Scheme: "https", Host: "Shop.Example:443", Target: target, TransferEncoding: []string{"chunked"},
		Header: http.Header{
			"Lines": {" a, b ", "c"}, "Dict": {"x=1,   y=(a  b);p", "z"}, "List": {"a,a ,  b"}, "Empty": {""},
			"Latin": {"caf\xe9"}, "Broken": {"a\nb"}, "Text": {"not / structured"},
		},
	}
}

func TestComponentValues(t *testing.T) {
	for _, test := range []struct{ target, id, want string }{
		{"/", `"@method"`, "POST"},
		{"/", `"@scheme"`, "https"},
		{"/", `"@authority"`, "shop.example"},
		{"/", `"host"`, "Shop.Example:443"},
		{"/", `"transfer-encoding"`, "chunked"},
		{"/a%2fb|?x=1", `"@path"`, "/a%2fb|"},
		{"//a/b", `"@path"`, "//a/b"},
		{"/a?x=1?", `"@query"`, "?x=1?"},
		{"/a", `"@query"`, "?"},
		{"/a?", `"@target-uri"`, "https://shop.example/a?"},
		{"https://shop.example?x", `"@path"`, "/"},
		{"https://shop.example?x", `"@query"`, "?x"},
		{"https://shop.example", `"@request-target"`, "https://shop.example"},
		{"*", `"@target-uri"`, "https://shop.example"},
		{"/?a+b=c%2bd+~*&z", `"@query-param";name="a%20b"`, "c%2Bd%20%7E*"},
		{"/?a=1;2&b=100%", `"@query-param";name="a"`, "1%3B2"},
		{"/?a=1;2&b=100%", `"@query-param";name="b"`, "100%25"},
		{"/?a=%41", `"@query-param";name="a"`, "A"},
		{"/?a", `"@query-param";name="a"`, ""},
		{"/", `"lines"`, "a, b, c"},
		{"/", `"lines";bs`, ":YSwgYg==:, :Yw==:"},
		{"/", `"latin";bs`, ":Y2Fm6Q==:"},
		{"/", `"empty"`, ""},
		{"/", `"dict";sf`, "x=1, y=(a b);p, z"},
		{"/", `"list";sf`, "a, a, b"},
		{"/", `"dict";key="y"`, "(a b);p"},
		{"/", `"dict";key="z"`, "?1"},
	} {
		if got, err := valueOf(test.id, sample(test.target)); err != nil || got != test.want {
			t.Errorf("%s of %s: got %q, %v; want %q", test.id, test.target, got, err, test.want)
		}
	}
}

func TestBadComponents(t *testing.T) {
	for id, want := range map[string]string{
		`"absent"`: "not in the message", `"dict";key="q"`: "not in the message", `"@query-param";name="q"`: "not in the message",
		`"@query-param";name="a"`: "more than once", `"@query-param"`: "name is required",
		`"@future"`: "not supported", `"lines";tr`: "not supported", `"lines";x`: "not supported", `"@path";sf`: "not supported",
		`"Lines"`: "lower-case", `"a b"`: "not a field name", `""`: "not a field name", `lines`: "quoted string",
		`"@signature-params"`: "cannot be covered", `"@status"`: "kind of message", `"@path";req`: "only for responses",
		`"dict";bs;sf`: "cannot be combined", `"dict";key=x`: "type string", `"dict";key=""`: "empty",
		`"text";sf`: "not a structured field", `"text";key="a"`: "not a dictionary",
		`"latin"`: "not printable", `"broken"`: "not printable",
		`"@path" "@path"`: "twice", `"dict";sf;key="x" "dict";key="x";sf`: "twice",
	} {
		_, err := valueOf(id, sample("/?a=1&%61=2"))
		if !strings.Contains(fmt.Sprint(err), want) ||
			errors.Is(err, httpsig.ErrAbsent) != (want == "not in the message") || errors.Is(err, httpsig.ErrUnsupported) != (want == "not supported") {
			t.Errorf("%s: got %v, want %q", id, err, want)
		}
		if typed, ok := errors.AsType[*httpsig.ComponentError](err); !ok || !strings.HasSuffix(id, typed.Identifier) {
			t.Errorf("%s: got %#v, want a ComponentError", id, err)
		}
	}
}

func TestParamsAreSerialisedAsReceived(t *testing.T) {
	s := parseOne(`(  "@path"   "@method" );  x=?1;keyid="a\"b";created=007;y=1.50`)
	got, err := s.AppendParams(nil)
	if want := `"@signature-params": ("@path" "@method");x;keyid="a\"b";created=7;y=1.5`; err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestCovers(t *testing.T) {
	for _, test := range []struct {
		covered, want string
		covers        bool
	}{
		{`"@target-uri"`, "@authority", true}, {`"@target-uri"`, "@path", true}, {`"@target-uri"`, "@method", false},
		{`"@request-target"`, "@authority", false}, {`"@path"`, "@target-uri", false}, {`"@authority";req`, "@authority", false},
		{`"@query"`, `@query-param;name="a"`, true}, {`"@query-param";name="b"`, `@query-param;name="a"`, false},
		{`"dict"`, `Dict;key="a"`, true}, {`"dict";key="a"`, "dict", false}, {`"dict";bs`, `"dict"`, true},
	} {
		s := parseOne("(" + test.covered + ")")
		if got := s.Covers(new(testbot.Must(httpsig.ParseComponent(test.want)))); got != test.covers {
			t.Errorf("%s covers %s: got %v", test.covered, test.want, got)
		}
	}
}

func TestAlgorithms(t *testing.T) {
	base := []byte("base")
	for algorithm, size := range map[httpsig.Algorithm]int{
		httpsig.Ed25519: 64, httpsig.ECDSAP256: 64, httpsig.ECDSAP384: 96, httpsig.RSAPSS: 256, httpsig.RSAPKCS1: 256,
	} {
		key := testbot.NewKeyFor(algorithm).Private
		signature := testbot.Must(algorithm.Sign(key, base))
		if len(signature) != size || !algorithm.Verify(key.Public(), base, signature) {
			t.Errorf("%s: a signature of %d bytes does not verify", algorithm, len(signature))
		}
		half := size / 2
		for _, bad := range [][]byte{nil, signature[1:], make([]byte, size), bytes.Join([][]byte{signature[:half], signature[half:]}, []byte{0})} {
			if algorithm.Verify(key.Public(), base, bad) {
				t.Errorf("%s: %x verifies", algorithm, bad)
			}
		}
		if algorithm.Verify(key.Public(), []byte("other"), signature) {
			t.Errorf("%s: the signature verifies for another base", algorithm)
		}
	}
}

func TestPSSSalt(t *testing.T) {
	key := testbot.NewKeyFor(httpsig.RSAPSS).Private.(*rsa.PrivateKey)
	sum := sha512.Sum512([]byte("base"))
	if err := rsa.VerifyPSS(&key.PublicKey, crypto.SHA512, sum[:], testbot.Must(httpsig.RSAPSS.Sign(key, []byte("base"))), &rsa.PSSOptions{SaltLength: 64}); err != nil {
		t.Errorf("our salt is not 64 bytes: %v", err)
	}
	if !httpsig.RSAPSS.Verify(&key.PublicKey, []byte("base"), testbot.Must(rsa.SignPSS(rand.Reader, key, crypto.SHA512, sum[:], nil))) {
		t.Error("the longest salt is refused")
	}
}

// FuzzBase checks that no input adds a line to the base or puts anything but ASCII in it, and that
// the last line parses back to the same base.
func FuzzBase(f *testing.F) {
	f.Add(`s=("@path" "@query-param";name="a" "dict";key="x" "dict";sf "lines";bs);created=1;keyid="k"`, "s=:AA==:", "/p?a=%20+", "x=1, y")
	f.Add(`s=("@target-uri" "dict");x=%"a";y=@1;z=-0.5, t=1`, "s=1", "https://h?", "a\nb")
	f.Fuzz(func(t *testing.T, input, signature, target, dict string) {
		m := sample(target)
		m.Header["Dict"] = []string{dict}
		signatures, _ := httpsig.Parse([]string{input}, []string{signature}, "", 4)
		for _, s := range signatures {
			if s.Err != nil {
				continue
			}
			base, err := s.AppendBase(nil, m)
			if err != nil {
				continue
			}
			if bytes.Count(base, []byte("\n")) != len(s.Components) || bytes.ContainsFunc(base, func(r rune) bool { return r > '~' || r == '\r' }) {
				t.Fatalf("bad base %q", base)
			}
			last := base[bytes.LastIndexByte(base, '\n')+1:]
			again := parseOne(strings.TrimPrefix(string(last), `"@signature-params": `))
			if rebuilt, err := again.AppendBase(nil, m); err != nil || !bytes.Equal(rebuilt, base) {
				t.Fatalf("base %q became %q, %v", base, rebuilt, err)
			}
		}
	})
}
