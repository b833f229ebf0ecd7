package httpsig_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestSignatureWithoutPadding(t *testing.T) {
	const input = `s=();tag="t"`
	p := httpsig.NewParser("t", 4)
	for _, want := range []string{"a", "ab", "abc", strings.Repeat("\xff", 64)} {
		field := "s=:" + base64.RawStdEncoding.EncodeToString([]byte(want)) + ":"
		if s := testbot.Must(httpsig.Parse([]string{input}, []string{field}, "t", 4))[0]; s.Err != nil || string(s.Value) != want {
			t.Errorf("%s: got %q, %v", field, s.Value, s.Err)
		}
		checkAgainstParse(t, p, input, field)
	}
}

func TestPaddingIsAddedOnlyToByteSequences(t *testing.T) {
	for field, want := range map[string]string{
		`a=:YQ:, b=:YQ=:, c=:YQ==:, d=::`: `a=:YQ==:, b=:YQ==:, c=:YQ==:, d=::`,
		`a=(:YQ: :YWI:);p=:YQ:`:           `a=(:YQ==: :YWI=:);p=:YQ==:`,
		`a="=:YQ:\" :YQ:", b=:YQ:`:        `a="=:YQ:\" :YQ:", b=:YQ==:`,
		`a=%"=:YQ:\", b=:YQ:`:             `a=%"=:YQ:\", b=:YQ==:`,
		`a=x:YQ:, b=https://h:1`:          `a=x:YQ:, b=https://h:1`,
	} {
		dictionary, err := httpsig.ParseDictionary([]string{field})
		if err != nil {
			t.Errorf("%s: %v", field, err)
		} else if got := testbot.Must(httpsfv.Marshal(dictionary)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCoveredByteSequencesWithoutPadding(t *testing.T) {
	m := &httpsig.Message{Header: http.Header{"Dict": {"a=:YQ:"}, "List": {":YQ:,\t:YQ:", ":YQ:"}}}
	for id, want := range map[string]string{
		`"dict"`: "a=:YQ:", `"dict";key="a"`: ":YQ==:", `"dict";sf`: "a=:YQ==:", `"list";sf`: ":YQ==:, :YQ==:, :YQ==:",
	} {
		if got, err := valueOf(id, m); err != nil || got != want {
			t.Errorf("%s: got %q, %v; want %q", id, got, err, want)
		}
	}
}

func TestBrokenDictionaries(t *testing.T) {
	for field, want := range map[string]string{
		`a="b`: "no closing quote", `a="b\"`: "no closing quote", `a=:YQ`: "no closing colon", `a=("b"`: "parentheses", `a=())`: "parentheses",
		`a=1;b=`: "cut short", `a=1;`: "cut short", `a="é"`: "printable ASCII", "a=\x00": "printable ASCII",
		`a=:Y:`: "base64", `a=:YWJj=:`: "base64", `a=:Y-_Q:`: "binary format",
	} {
		if _, err := httpsig.ParseDictionary([]string{field}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", field, err, want)
		}
	}
}

// FuzzDictionary checks that whatever httpsfv reads is read alike, and that nothing else is read
// but for its padding.
func FuzzDictionary(f *testing.F) {
	f.Add(`a=("b\"" :YQ==: c:d);e=%"\";f=@1,` + "\tg")
	f.Add(`a=:YQ:;b=":YQ:"`)
	f.Fuzz(func(t *testing.T, field string) {
		got, err := httpsig.ParseDictionary([]string{field})
		want, strictErr := httpsfv.UnmarshalDictionary([]string{field})
		switch {
		case strictErr == nil && (err != nil || fmt.Sprint(httpsfv.Marshal(got)) != fmt.Sprint(httpsfv.Marshal(want))):
			t.Errorf("got %v, %v; want %v", got, err, want)
		case strictErr != nil && err == nil && !strings.Contains(strictErr.Error(), "base64"):
			t.Errorf("read in spite of %v", strictErr)
		}
	})
}
