package httpsig_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

func summarise(signatures []httpsig.Signature, err error) string {
	text := fmt.Sprintln(err)
	for _, s := range signatures {
		text += fmt.Sprintf("%s %v %+v %x %v\n", s.Label, s.Components, s.Params, s.Value, s.Err)
		if s.Err == nil {
			base, err := s.AppendParams(nil)
			text += fmt.Sprintln(string(base), err)
		}
	}
	return text
}

func checkAgainstParse(t *testing.T, p *httpsig.Parser, input, signature string) {
	t.Helper()
	got, want := summarise(p.Parse(input, signature)), summarise(httpsig.Parse([]string{input}, []string{signature}, "t", 4))
	if got != want {
		t.Fatalf("%s with %s:\ngot  %swant %s", input, signature, got, want)
	}
}

var layouts = []string{
	`s=("@path");created=A;keyid="k";expires=B;nonce=C;tag="t"`, `s=("@path");tag="t";nonce=C;expires=B;created=A`,
	`s=();tag="t";created=A`, `s=();created=A;created=B;tag="t"`, `s=();keyid="k;created=A;";expires=B;tag="t"`,
	`s=();keyid="k;created=A;";created=B;tag="t"`, `s=( "@path");created=A;tag="t"`, `o=();created=A;x, s=();expires=B;tag="t"`,
	`s=();tag="t";nonce=C;x"`, `s=("a";created=A;x);tag="t"`,
}

// TestParserAgreesWithParse puts plain and awkward values into the same layouts in turn, so that
// the parser has a shape to misapply.
func TestParserAgreesWithParse(t *testing.T) {
	awkward := []string{
		"", "0", "07", "-0", "-5", " 5", "5 ", "1.5", "5, o=1", "9999999999999999", "5;x", "?1", "x", `"`, `""`, `"a`, `"a;b"`, `"a\"b"`, `"a\\"`,
		`"a\"`, `"a" `, `"a", s=();tag="t"`, `";created=5"`, `"é"`, `"5"`, `:AA==:`,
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
		signature := pick("s=:AQ==:", []string{"", "s=", "s= :AQ==:", "s=:AQ==:;x", "s=:AQ==:, s=:Ag==:", "o=:AQ==:", "s=1"})
		checkAgainstParse(t, p, values.Replace(layouts[random.IntN(len(layouts))]), signature)
	}
}

func TestKnownShapeIsCheaper(t *testing.T) {
	const input = `s=("@authority" "signature-agent");created=1;keyid="k";expires=2;nonce="n";tag="t"`
	p := httpsig.NewParser("t", 4)
	known := testing.AllocsPerRun(10, func() { _, _ = p.Parse(input, "s=:AQ==:") })
	whole := testing.AllocsPerRun(10, func() { _, _ = httpsig.Parse([]string{input}, []string{"s=:AQ==:"}, "t", 4) })
	if known > whole/2 {
		t.Errorf("%v allocations for a known shape, and %v for a whole parse", known, whole)
	}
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
