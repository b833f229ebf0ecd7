package httpsig_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func summarise(signatures []httpsig.Signature, err error) string {
	text := fmt.Sprintln(err)
	for _, s := range signatures {
		text += fmt.Sprintf("%s %v %+v %x %v\n", s.Label, s.Components, s.Params, s.AppendValue(nil), s.Err)
		if s.Err == nil {
			base, err := s.AppendParams(nil)
			text += fmt.Sprintln(string(base), err)
		}
	}
	return text
}

// reusedBuffer is shared, so that anything that one call leaves in it shows in the next.
var reusedBuffer = make([]httpsig.Signature, 4)

func checkAgainstParse(t *testing.T, p *httpsig.Parser, input, signature string) {
	t.Helper()
	got, want := summarise(p.Parse(reusedBuffer, input, signature)), summarise(httpsig.Parse([]string{input}, []string{signature}, "t", 4))
	if got != want {
		t.Fatalf("%s with %s:\ngot  %swant %s", input, signature, got, want)
	}
}

var layouts = []string{
	`s=("@path");created=A;keyid="k";expires=B;nonce=C;tag="t"`, `s=("@path");tag="t";nonce=C;expires=B;created=A`,
	`s=();tag="t";created=A`, `s=();created=A;created=B;tag="t"`, `s=();keyid="k;created=A;";expires=B;tag="t"`,
	`s=();keyid="k;created=A;";created=B;tag="t"`, `s=( "@path");created=A;tag="t"`, `o=();created=A;x, s=();expires=B;tag="t"`,
	`s=();tag="t";nonce=C;x"`, `s=("a";created=A;x);tag="t"`,
	`s=("signature-agent";key="s");created=A;keyid=C;alg=C;x=B;y;tag="t"`, `s=("a";key=")");x=A;x=B;tag="t"`, `s=("@future" "a");created=A;tag=C`,
	`o=("a");created=A;tag="t", s=("b");expires=B;tag="t"`, `s=();created=A;tag="t", s=();tag=C`,
	`a=();tag="t", b=();tag="t", c=();tag="t", o=();tag="t", s=();created=A;tag="t"`,
}

// TestParserAgreesWithParse puts plain and awkward values into the same layouts in turn, so that
// the parser has something remembered to misapply.
func TestParserAgreesWithParse(t *testing.T) {
	awkward := []string{
		"", "0", "07", "-0", "-5", " 5", "5 ", "1.5", "5, o=1", "9999999999999999", "5;x", "?1", "x", `"`, `""`, `"a`, `"a;b"`, `"a\"b"`, `"a\\"`,
		`"a\"`, `"a" `, `"a", s=();tag="t"`, `";created=5"`, `"é"`, `"5"`, `:AA==:`, `"t"`, "999999999999999", "x/y", "xY", "*", "5x",
	}
	random, p := rand.New(rand.NewPCG(1, 1)), httpsig.NewParser("t", 4)
	pick := func(plain string, others []string) string {
		if random.IntN(4) > 0 {
			return plain
		}
		return others[random.IntN(len(others))]
	}
	for i := range 20_000 {
		values := strings.NewReplacer("A", pick(fmt.Sprint(i+1), awkward), "B", pick(fmt.Sprint(i+9), awkward), "C", pick(fmt.Sprintf(`"n%d"`, i), awkward))
		signature := pick("s=:AQ==:", []string{
			"", "s=", "s= :AQ==:", "s=:AQ==:;x", "s=:AQ==:, s=:Ag==:", "o=:AQ==:", "s=1",
			"s=:AQ:", "s=:AQ=:", "s=:AQ===:", "s=:AQID=:", "s=:A:", "s=::", "s=:=:", "s=:AQ\nID:", "s=:AQ==", "s=:AQ==:, ", "o=:Ag:, s=:AQ==:", "o=:A:, s=:AQ==:",
		})
		checkAgainstParse(t, p, values.Replace(layouts[random.IntN(len(layouts))]), signature)
	}
}

// A real signer's fields: a nonce of 64 bytes, a thumbprint and an Ed25519 signature.
var (
	realInput = `sig1=("@authority" "signature-agent";key="sig1");created=1800000000;keyid="` + strings.Repeat("k", 43) +
		`";alg="ed25519";expires=1800000060;nonce="` + strings.Repeat("n", 86) + `==";tag="t"`
	realSignature = "sig1=:" + strings.Repeat("A", 86) + "==:"
)

// TestDamagedFieldsAgreeWithParse cuts real fields short, and replaces any part of them.
func TestDamagedFieldsAgreeWithParse(t *testing.T) {
	p := httpsig.NewParser("t", 4)
	for _, input := range []string{realInput, `o=();x=y, ` + realInput} {
		for i := range input {
			checkAgainstParse(t, p, input[:i], realSignature)
			checkAgainstParse(t, p, input, realSignature[:min(i, len(realSignature))])
			for _, b := range " \t\n\"\\;=,():0-.aA*é" {
				checkAgainstParse(t, p, input[:i]+string(b)+input[i:], realSignature)
				checkAgainstParse(t, p, input[:i]+string(b)+input[i+1:], realSignature)
				if i < len(realSignature) {
					checkAgainstParse(t, p, input, realSignature[:i]+string(b)+realSignature[i+1:])
				}
			}
		}
	}
}

func TestKnownSignerAllocatesNothing(t *testing.T) {
	for _, test := range []struct{ input, signature, agent string }{
		{realInput, realSignature, `sig1="https://bot.example"`},
		{realInput, strings.Replace(realSignature, "==", "", 1), `a="https://a.example", sig1="https://bot.example/keys";type=jwks_uri`},
		{strings.Replace(realInput, `;key="sig1"`, ` "@method" "@target-uri" "@path" "@query" "lines"`, 1) + ";x=1", realSignature, `"https://bot.example"`},
		{`o=("@path");tag="other", ` + realInput, "o=:AA==:, " + realSignature, `sig1="https://bot.example"`},
	} {
		p, m, base := httpsig.NewParser("t", 4), sample("/a?b"), make([]byte, 0, 1024)
		m.Host, m.Header["Signature-Agent"] = "shop.example", []string{test.agent}
		buffer := make([]httpsig.Signature, 4)
		if n := testing.AllocsPerRun(10, func() {
			testbot.Must(testbot.Must(p.Parse(buffer, test.input, test.signature))[0].AppendBase(base, m))
		}); n != 0 {
			t.Errorf("%v allocations for %+v", n, test)
		}
	}
}

func TestCutFieldsFailCheaply(t *testing.T) {
	p := httpsig.NewParser("t", 4)
	buffer := make([]httpsig.Signature, 4)
	for _, test := range [][2]string{{realInput[:20], realSignature}, {realInput[:200], realSignature}, {realInput, realSignature[:50]}} {
		if n := testing.AllocsPerRun(10, func() {
			if signatures, err := p.Parse(buffer, test[0], test[1]); err == nil && signatures[0].Err == nil {
				t.Errorf("%q parses", test)
			}
		}); n > 3 {
			t.Errorf("%v allocations for %q", n, test)
		}
	}
}

func TestCloneOutlivesTheBuffer(t *testing.T) {
	p := httpsig.NewParser("t", 4)
	buffer := make([]httpsig.Signature, 4)
	first := testbot.Must(p.Parse(buffer, realInput, realSignature))
	want, kept := summarise(first, nil), first[0].Clone()
	testbot.Must(p.Parse(buffer, `s=("@path");created=5;tag="t"`, "s=://///w==:"))
	if got := summarise([]httpsig.Signature{kept}, nil); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func BenchmarkParser(b *testing.B) {
	p, m, base := httpsig.NewParser("t", 4), sample("/"), make([]byte, 0, 1024)
	m.Host, m.Header["Signature-Agent"] = "shop.example", []string{`sig1="https://bot.example"`}
	buffer := make([]httpsig.Signature, 4)
	parsed := testbot.Must(p.Parse(nil, realInput, realSignature))[0]
	for name, run := range map[string]func(){
		"known":         func() { _, _ = p.Parse(buffer, realInput, realSignature) },
		"cut input":     func() { _, _ = p.Parse(buffer, realInput[:200], realSignature) },
		"cut signature": func() { _, _ = p.Parse(buffer, realInput, realSignature[:50]) },
		"garbled":       func() { _, _ = p.Parse(buffer, "not a signature", realSignature) },
		"httpsfv":       func() { _, _ = httpsig.Parse([]string{realInput}, []string{realSignature}, "t", 4) },
		"base":          func() { _, _ = parsed.AppendBase(base, m) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}

// FuzzMember compares the value of a dictionary's member with the one that httpsfv gives.
func FuzzMember(f *testing.F) {
	for _, field := range []string{
		`a="u"`, `a="u";type=directory, b="v"`, `a="u", a="v"`, `b="u"`, `a="u";x=1;x=2`, `a="u";x=?1`, `a="u";x=07`, `a="u", `, `a="u\""`, `a="u",b`, `a`, `a;x`, ``,
	} {
		f.Add(field)
	}
	f.Fuzz(func(t *testing.T, field string) {
		var want string
		if dictionary, err := httpsig.ParseDictionary([]string{field}); err == nil {
			if member, ok := dictionary.Get("a"); ok {
				want, _ = httpsfv.Marshal(member)
			}
		}
		got, err := valueOf(`"dict";key="a"`, &httpsig.Message{Header: http.Header{"Dict": {field}}})
		if got != want || (err == nil) != (want != "") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzParser(f *testing.F) {
	for _, layout := range layouts {
		f.Add(layout, "1", "2", `"n"`, "s=:AQ==:")
	}
	p := httpsig.NewParser("t", 4)
	f.Fuzz(func(t *testing.T, layout, a, b, c, signature string) {
		plain := strings.NewReplacer("A", "3", "B", "4", "C", `"m"`).Replace(layout)
		checkAgainstParse(t, p, plain, "s=:AA==:")
		checkAgainstParse(t, p, strings.NewReplacer("A", a, "B", b, "C", c).Replace(layout), signature)
		checkAgainstParse(t, p, plain, signature)
	})
}
