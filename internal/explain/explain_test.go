package explain

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

var key = testbot.NewKey()

const now = 1_800_000_000

func explainText(text string) (*Explanation, error) {
	r, err := ParseRequest(text)
	if err != nil {
		return nil, err
	}
	v := testbot.Must(verifier.New(verifier.Config{
		Hosts: []string{"*"}, AllowHTTP: true, Nonce: verifier.NonceIgnore, Bots: []verifier.Bot{{Name: "key", Keys: key.JWK()}},
		Now: func() time.Time { return time.Unix(now, 0) },
	}))
	defer v.Close()
	var history verifier.History
	verdict := v.VerifyWith(r, &history)
	ForSender(v.Trace(r, &history), &verdict)
	return Of(v.Trace(r, &history)), nil
}

// signed returns a request whose signature is over base, in which PARAMS stands for the parameters.
func signed(head, components, base string) string {
	params := fmt.Sprintf(`(%s);created=%d;expires=%d;keyid="%s";tag="web-bot-auth"`, components, now, now+60, key.Thumbprint)
	signature := testbot.Must(key.Algorithm.Sign(key.Private, []byte(strings.Replace(base, "PARAMS", params, 1))))
	return head + "\nSignature-Input: sig1=" + params + "\nSignature: sig1=:" + base64.StdEncoding.EncodeToString(signature) + ":"
}

func TestMistakesAreNamed(t *testing.T) {
	const (
		get, last = "GET /p?q=$1 HTTP/1.1\nHost: a.test", "\n\"@signature-params\": PARAMS"
		a, aLine  = `"@authority" `, `"@authority": a.test` + "\n"
		agent     = get + "\nSignature-Agent: "
	)
	tested := map[string]bool{}
	for _, test := range []struct{ want, head, components, base string }{
		{"default_port", get, `"@authority"`, `"@authority": a.test:443` + last},
		{"default_port", "GET http://[::1]/p", `"@target-uri"`, `"@target-uri": http://[::1]:80/p` + last},
		{"missing_port", get + ":8443", `"@authority"`, `"@authority": a.test` + last},
		{"scheme_in_authority", get, `"@authority"`, `"@authority": https://a.test` + last},
		{"wrong_scheme", get, `"@target-uri" "@scheme"`, "\"@target-uri\": http://a.test/p?q=$1\n\"@scheme\": http" + last},
		{"query_in_path", get, a + `"@path"`, aLine + `"@path": /p?q=$1` + last},
		{"empty_path", "GET /\nHost: a.test", a + `"@path"`, aLine + `"@path": ` + last},
		{"bare_query", get, a + `"@query"`, aLine + `"@query": q=$1` + last},
		{"unquoted_agent", agent + `"https://b.test"`, a + `"signature-agent"`, aLine + `"signature-agent": https://b.test` + last},
		{"unquoted_agent", agent + `sig1="https://b.test"`, a + `"signature-agent";key="sig1"`, aLine + `"signature-agent";key="sig1": https://b.test` + last},
		{"quoted_agent", agent + `https://b.test`, a + `"signature-agent"`, aLine + `"signature-agent": "https://b.test"` + last},
		{"whole_agent_field", agent + `b="https://b.test"`, a + `"signature-agent";key="b"`, aLine + `"signature-agent";key="b": b="https://b.test"` + last},
		{"unquoted_names", get, `"@authority"`, "@authority: a.test\n@signature-params: PARAMS"},
		{"label_in_params", get, `"@authority"`, aLine + `"@signature-params": sig1=PARAMS`},
		{"trailing_newline", get, `"@authority"`, `"@authority": a.test` + last + "\n"},
		{"crlf", get, `"@authority"`, "\"@authority\": a.test\r" + last},
		{"", get, `"@authority"`, `"@authority": b.test` + last},
	} {
		tested[test.want] = true
		e := testbot.Must(explainText(signed(test.head, test.components, test.base)))
		if e.Reason != reason.BadSignature || e.Signatures[0].Mistake != test.want || strings.HasPrefix(e.Cause, "None") != (test.want == "") {
			t.Errorf("want %q, got %+v", test.want, e)
		}
	}
	for _, m := range mistakes {
		if !tested[m.name] {
			t.Errorf("%s has no test", m.name)
		}
	}
}

var good = signed("GET /p HTTP/1.1\nHost: a.test", `"@authority"`, "\"@authority\": a.test\n\"@signature-params\": PARAMS")

func TestCauses(t *testing.T) {
	const dates = "created=1800000000;expires=1800000060"
	for want, change := range map[string][2]string{
		"expired 1h0m0s ago":         {dates, "created=1799996000;expires=1799996400"},
		"dated 10m0s ahead":          {dates, "created=1800000600;expires=1800000660"},
		"milliseconds":               {dates, "created=1800000000000;expires=1800000060000"},
		`No signature has tag`:       {`"web-bot-auth"`, `"other"`},
		"Signature-Input header is":  {"Signature-Input", "Input"},
		"has no signature headers":   {"Signature", "Other"},
		"breaks the syntax":          {"(", "(("},
		"Add the missing parameter ": {dates, "created=1800000000"},
	} {
		if e := testbot.Must(explainText(strings.ReplaceAll(good, change[0], change[1]))); !strings.Contains(e.Cause, want) {
			t.Errorf("want %q, got %+v", want, e)
		}
	}
}

func TestPastedFormsReadAlike(t *testing.T) {
	want := testbot.Must(explainText(good + "\n\n"))
	if want.Status != verifier.Verified {
		t.Fatalf("%+v", want)
	}
	for name, text := range map[string]string{
		"no final newline":    good,
		"CRLF":                strings.ReplaceAll(good+"\n\n", "\n", "\r\n"),
		"blank lines":         "\n \n" + good + "\n\n\n",
		"trailing spaces":     strings.ReplaceAll(good+"\n\n", "\n", " \t\n"),
		"indented":            "    " + strings.ReplaceAll(good, "\n", "\n    "),
		"curl -v":             "> " + strings.ReplaceAll(good, "\n", "\r\n> ") + "\r\n> \r\n",
		"HTTP/2":              strings.NewReplacer("HTTP/1.1", "HTTP/2", "Host", "host", "Signature", "signature").Replace(good),
		"all of curl -v":      "*   Trying 127.0.0.1:443...\n* h2 [:method: GET]\n> " + strings.ReplaceAll(good, "\n", "\r\n> ") + "\r\n> \r\n{ [5 bytes data]\n< HTTP/2 403\n",
		"first margin missed": strings.ReplaceAll(good, "\n", "\n> "),
		"fenced":              "It fails:\n```http\n" + good + "\n```\nWhy?",
		"pseudo-headers":      strings.Replace(good, "GET /p HTTP/1.1\nHost: a.test", ":authority: a.test\n:method: GET\n:path: /p\n:scheme: https", 1),
		"no version":          strings.Replace(good, " HTTP/1.1", "", 1),
		"folded":              strings.Replace(good, "Signature: ", "Signature:\n  ", 1),
	} {
		if got, err := explainText(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestPastedBody(t *testing.T) {
	for rest, want := range map[string]string{
		"Content-Length: 4\n\na\r\nb\n": "a\r\nb",
		"\n a\n\nb\n":                   " a\n\nb\n",
		"Transfer-Encoding: chunked\n\n2\r\nab\r\n0\r\n\r\n\n": "ab",
	} {
		r := testbot.Must(ParseRequest(http.MethodPost + " /\nHost: a.test\n" + rest))
		if got, err := io.ReadAll(r.Body); string(got) != want || err != nil {
			t.Errorf("%q: got %q, %v", rest, got, err)
		}
	}
}

func TestIndentedBody(t *testing.T) {
	r := testbot.Must(ParseRequest("```\n  POST /\n  Host: a.test\n\n  {\n   a\n  }\n```\n"))
	if got, _ := io.ReadAll(r.Body); string(got) != "{\n a\n}\n" {
		t.Errorf("got %q", got)
	}
}

func TestUnreadableRequests(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                               "empty",
		"Host: a.test":                      "expected a request line",
		"HTTP/1.1 200 OK":                   "expected a request line",
		"GET / HTTP/1.1\n\nHost: a.test":    "no Host header before its first blank line",
		"GET /\nHost: a.test\nwrapped text": "wrapped text",
	} {
		if _, err := ParseRequest(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzPastedRequest(f *testing.F) {
	f.Add(good)
	f.Add(strings.Replace(good, `"@authority"`, `"@target-uri" "x";bs`, 1) + "\nX: <script>{{\n\nbody")
	f.Add("> POST http://a.test/?a HTTP/2\r\n> Transfer-Encoding: chunked\r\n>\r\n1\r\na\r\n0\r\n\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		e, err := explainText(text)
		if err != nil {
			return
		}
		if (e.Cause == "") != (e.Status == verifier.Verified) {
			t.Errorf("%s with cause %q", e.Status, e.Cause)
		}
		if out := testbot.Must(e.html()) + testbot.Must(e.json()); strings.Contains(out, "<script") || strings.Contains(out, "{{") {
			t.Errorf("active text in %s", out)
		}
	})
}
