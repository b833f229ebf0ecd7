package explain

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// slipCase is a request, and the base that its signer made in place of the right one.
type slipCase struct {
	want, target, components string
	// signed is the signer's base without its last line, and without the line of @authority.
	signed string
}

var slipHeader = http.Header{
	"Signature-Agent": {`sig1="https://b.test";type=directory`}, "Content-Digest": {"sha-256=:AA==:, sha-512=:AQ==:"},
	"From": {`"https://b.test"`}, "Accept": {"a/b", "c/d"}, "User-Agent": {"MyBot/1"},
}

// parseFor returns a signature that has no value yet, with the request and its right base.
func parseFor(target, components string, header http.Header) (*httpsig.Signature, *httpsig.Message, string) {
	m := &httpsig.Message{Method: http.MethodGet, Scheme: "https", Host: "A.test", Target: cmp.Or(target, "/p"), Header: header}
	signature := &testbot.Must(httpsig.Parse([]string{"sig1=(" + components + ");created=1"}, []string{"sig1=::"}, "", 1))[0]
	return signature, m, string(testbot.Must(signature.AppendBase(nil, m)))
}

func TestSlipsAreNamed(t *testing.T) {
	const agent, member = `"signature-agent";key="sig1"`, `"https://b.test";type=directory`
	// These share each request with the component at fault, as they would from a thorough signer.
	const others, otherLines = `"@authority" "@scheme" "@method" `, "\"@authority\": a.test\n\"@scheme\": https\n\"@method\": GET\n"
	signer := testbot.NewKey()
	public := testbot.Must(keys.New(signer.Private.Public()))
	tested := map[string]bool{}
	for _, test := range []slipCase{
		{"repeated_value", "", `"from"`, `"from": "https://b.test", "https://b.test"`},
		{"repeated_value", "", agent, agent + ": " + member + ", " + member},
		{"repeated_value", "", `"from" "user-agent"`, "\"from\": \"https://b.test\", \"https://b.test\"\n\"user-agent\": MyBot/1, MyBot/1"},
		{"repeated_value", "", `"@path"`, `"@path": /p, /p`},
		{"missing_parameters", "", agent, `"signature-agent": ` + member},
		{"missing_parameters", "", agent, `"signature-agent": sig1=` + member},
		{"missing_parameters", "/?a=1", `"@query-param";name="a"`, `"@query-param": 1`},
		{"percent_decoded", "/caf%C3%A9%20x+y", `"@path"`, `"@path": /café x+y`},
		{"percent_decoded", "/?a=b+c%21", `"@query"`, `"@query": ?a=b c!`},
		{"percent_decoded", "/a%20b", `"@path" "@target-uri"`, "\"@path\": /a b\n\"@target-uri\": https://a.test/a b"},
		{"percent_encoded", "/a|b%20", `"@path"`, `"@path": /a%7Cb%20`},
		{"percent_encoded", "/a%20b", `"@path"`, `"@path": /a%2520b`},
		{"percent_encoded", "/a", `"@path"`, `"@path": %2Fa`},
		{"percent_encoded", "/?a=b+c", `"@query-param";name="a"`, `"@query-param";name="a": b+c`},
		{"whole_field", "", `"content-digest";key="sha-512"`, `"content-digest";key="sha-512": sha-256=:AA==:, sha-512=:AQ==:`},
		{"whole_field", "", `"content-digest";key="sha-512"`, `"content-digest";key="sha-512": sha-512=:AQ==:`},
		{"part_of_value", "", `"signature-agent"`, `"signature-agent": ` + member},
		{"part_of_value", "", agent, agent + `: "https://b.test"`},
		{"field_lines", "", `"accept"`, `"accept": a/b`},
		{"field_lines", "", `"accept"`, `"accept": c/d`},
		{"field_lines", "", `"accept"`, `"accept": a/b,c/d`},
		{"missing_query", "/p?q", `"@target-uri"`, `"@target-uri": https://a.test/p`},
		{"trailing_slash", "/", `"@target-uri"`, `"@target-uri": https://a.test`},
		{"trailing_slash", "/p?q", `"@request-target"`, `"@request-target": /p/?q`},
		{"unquoted_value", "", `"from"`, `"from": https://b.test`},
		{"quoted_value", "", `"user-agent"`, `"user-agent": "MyBot/1"`},
		{"wrong_case", "", `"user-agent"`, `"user-agent": mybot/1`},
		{"wrong_case", "", `"user-agent"`, `"user-agent": MYBOT/1`},
		{"wrong_case", "/A%2fb", `"@path"`, `"@path": /A%2Fb`},
		{"wrong_case", "/A%2Fb", `"@path"`, `"@path": /A%2fb`},
		{"name_case", "", `"user-agent"`, `"User-Agent": MyBot/1`},
		{"empty_value", "", `"user-agent"`, `"user-agent": `},
		{"missing_line", "", agent, ""},
		{"missing_line", "", `"@path" "@query" "from" "user-agent" ` + agent, "\"@path\": /p\n\"@query\": ?\n\"from\": \"https://b.test\"\n" + agent + ": " + member},
		{"", "", `"user-agent"`, `"user-agent": OtherBot/1`},
	} {
		tested[test.want] = true
		signature, m, base := parseFor(test.target, others+test.components, slipHeader)
		signed := otherLines + strings.TrimPrefix(test.signed+"\n", "\n")
		signature.Value = testbot.Must(signer.Algorithm.Sign(signer.Private, testbot.Must(signature.AppendParams([]byte(signed)))))
		got := cmp.Or(diagnose(signature, public, base, m), &mistake{})
		if got.name != test.want || strings.Contains(got.cause, "%!") {
			t.Errorf("%+v: got %+v", test, got)
		}
		// The cause names the component, but never a value: that may be a proxy's secret.
		named := strings.Contains(got.cause, signature.Components[3].String()) || strings.Contains(got.cause, `"user-agent"`)
		if test.want != "" && (!named || strings.Contains(got.cause, "MyBot") || strings.Contains(got.cause, "b.test")) {
			t.Errorf("%+v: the cause is %q", test, got.cause)
		}
	}
	for _, s := range slips {
		if !tested[s.name] {
			t.Errorf("%s has no test", s.name)
		}
	}
}

func TestHostSignedAsItWasSent(t *testing.T) {
	signer := testbot.NewKeyFor(httpsig.RSAPKCS1) // This is the second algorithm of an RSA key.
	signature, m, base := parseFor("", `"@authority"`, nil)
	signature.Value = testbot.Must(signer.Algorithm.Sign(signer.Private, []byte(strings.Replace(base, "a.test", "A.test", 1))))
	if got := diagnose(signature, testbot.Must(keys.New(signer.Private.Public())), base, m); got == nil || got.name != "wrong_case" {
		t.Errorf("got %+v", got)
	}
}

func TestForgedRequestCausesBoundedWork(t *testing.T) {
	for _, size := range []int{10, 4 << 10, 24 << 10, 1 << 20} {
		header, components := http.Header{}, make([]string, httpsig.MaxComponents)
		for i := range components {
			components[i] = fmt.Sprintf(`"x-%d"`, i)
			header.Set(fmt.Sprint("X-", i), "Ab%20|"+strings.Repeat("c", size/len(components)))
		}
		signature, m, base := parseFor("", strings.Join(components, " "), header)
		tries, bytes := 0, 0
		for _, guess := range withinLimits(guesses(signature, base, m), base) {
			tries, bytes = tries+1, bytes+len(guess)
		}
		if (tries == 0) != (len(base) > maxBaseBytes) || tries > maxGuesses || bytes > maxGuessedBytes {
			t.Errorf("with %d bytes of fields, %d bases of %d bytes are tried", size, tries, bytes)
		}
	}
}

// TestEverySlipIsTriedOnAThoroughSigner shows that the limits do not cut the search short for real signers.
func TestEverySlipIsTriedOnAThoroughSigner(t *testing.T) {
	const components = `"@authority" "@method" "@path" "@query" "signature-agent";key="sig1" "content-digest" "user-agent"`
	signature, m, base := parseFor("/a%20b?c=d", components, slipHeader)
	distinct := map[string]bool{}
	for _, guess := range guesses(signature, base, m) {
		distinct[guess] = true
	}
	if len(distinct) > maxGuesses {
		t.Errorf("there are %d guesses, and only %d are tried", len(distinct), maxGuesses)
	}
}
