package check

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/signer"
)

// expectCloudflare compares the findings for Cloudflare, written as check:level, with want.
func expectCloudflare(t *testing.T, name string, report *Report, want, detail string) {
	t.Helper()
	answer := report.Cloudflare
	expect(t, name, &Report{OK: answer.OK, Findings: answer.Findings}, want)
	if !strings.Contains(fmt.Sprint(answer.Findings), detail) {
		t.Errorf("%s: want %q in %+v", name, detail, answer.Findings)
	}
	if strings.Contains(report.Next, "Cloudflare takes") != (report.OK && answer.OK) {
		t.Errorf("%s: next is %q", name, report.Next)
	}
}

// cloudflareCase is a directory with one key and its signature, but for the fields that are set.
type cloudflareCase struct {
	path, body string
	// components and lines are the signature's list, and its base without the last line.
	components, lines string
	// params replaces the first text in the signature's parameters with the second.
	params [2]string
	// second puts another key's signature after the first: on the same header line, or on its own.
	second       func(header http.Header, name, value string)
	header       http.Header
	want, detail string
}

var firstKey, secondKey = testbot.NewKey(), testbot.NewKey()

func (c cloudflareCase) response(host string, now int64) (http.Header, string) {
	header := http.Header{"Content-Type": {agents.MediaType}, "Cache-Control": {"max-age=60"}}
	if c.components == "" {
		c.components, c.lines = `"@authority";req`, `"@authority";req: HOST`+"\n"
	}
	sign := func(label string, key *testbot.Key, add func(header http.Header, name, value string)) {
		params := fmt.Sprintf(`(%s);created=%d;expires=%d;keyid="%s";tag="%s"`, c.components, now, now+300, key.Thumbprint, signer.DirectoryTag)
		params = strings.Replace(params, c.params[0], c.params[1], 1)
		base := strings.Replace(c.lines, "HOST", host, 1) + `"@signature-params": ` + params
		add(header, "Signature-Input", label+"="+params)
		add(header, "Signature", label+"=:"+base64.StdEncoding.EncodeToString(testbot.Must(key.Algorithm.Sign(key.Private, []byte(base))))+":")
	}
	sign("a", firstKey, http.Header.Set)
	body := testbot.Set(firstKey.JWK())
	if c.second != nil {
		sign("b", secondKey, c.second)
		body = testbot.Set(firstKey.JWK(), secondKey.JWK())
	}
	maps.Copy(header, c.header)
	if c.body != "" {
		body = c.body
	}
	return header, body
}

func cloudflareCases() map[string]cloudflareCase {
	const authority, authorityLine = `"@authority";req `, `"@authority";req: HOST` + "\n"
	jwk, ecdsa := firstKey.JWK(), testbot.NewKeyFor(httpsig.ECDSAP256).JWK()
	edited := func(from, to string) string { return strings.Replace(testbot.Set(jwk), from, to, 1) }
	x := base64.RawURLEncoding.EncodeToString(firstKey.Private.Public().(ed25519.PublicKey))
	sameLine := func(header http.Header, name, value string) { header.Set(name, header.Get(name)+", "+value) }
	return map[string]cloudflareCase{
		"good":                {},
		"two keys":            {second: sameLine},
		"byte order mark":     {body: "\ufeff" + testbot.Set(jwk)},
		"short kid":           {body: testbot.Set(firstKey.JWK(`"kid":"a"`))},
		"another header":      {components: authority + `"content-type"`, lines: authorityLine + `"content-type": ` + agents.MediaType + "\n"},
		"another path":        {path: "/keys.json", want: "location:failure"},
		"plain JSON":          {header: http.Header{"Content-Type": {"application/json"}}, want: "media_type:failure"},
		"charset":             {header: http.Header{"Content-Type": {agents.MediaType + "; charset=utf-8"}}, want: "media_type:warning"},
		"Keys":                {body: edited("keys", "Keys"), want: "key_set:failure", detail: `"Keys"`},
		"KTY":                 {body: edited("kty", "KTY"), want: "key_set:failure", detail: `"KTY"`},
		"X":                   {body: edited(`"x"`, `"X"`), want: "key_set:failure", detail: `"X"`},
		"member twice":        {body: testbot.Set(firstKey.JWK(`"kty":"OKP"`)), want: "key_set:failure", detail: "duplicate"},
		"single JWK":          {body: jwk, want: "key_set:failure", detail: `no member "keys"`},
		"web page":            {body: "<html>", want: "key_set:failure"},
		"empty":               {body: testbot.Set(), want: "key_set:failure", detail: "no Ed25519 key"},
		"only ECDSA":          {body: testbot.Set(ecdsa), want: "algorithm:failure key_set:failure", detail: "no Ed25519 key"},
		"also ECDSA":          {body: testbot.Set(jwk, ecdsa), want: "algorithm:failure"},
		"also X25519":         {body: testbot.Set(jwk, strings.Replace(jwk, "Ed25519", "X25519", 1)), want: "algorithm:failure"},
		"padded x":            {body: edited(x, x+"="), want: "key_set:failure", detail: "base64url"},
		"key twice":           {body: testbot.Set(jwk, jwk), want: "key_set:failure", detail: "earlier"},
		"private":             {body: testbot.Set(firstKey.PrivateJWK()), want: "key_set:failure", detail: "private"},
		"unsigned":            {header: http.Header{"Signature": nil, "Signature-Input": nil}, want: "signature:failure", detail: "has not signed"},
		"one key unsigned":    {body: testbot.Set(jwk, secondKey.JWK()), want: "signature:failure", detail: secondKey.Thumbprint},
		"separate lines":      {second: http.Header.Add, want: "signature:failure", detail: "first line"},
		"keyid is the kid":    {body: testbot.Set(firstKey.JWK(`"kid":"a"`)), params: [2]string{firstKey.Thumbprint, "a"}, want: "signature:failure", detail: "thumbprint"},
		"no expires":          {params: [2]string{"expires", "x"}, want: "signature:failure", detail: "expires"},
		"expired":             {params: [2]string{"expires=", "expires=5;x="}, want: "signature:failure", detail: "expired"},
		"milliseconds":        {params: [2]string{`;keyid`, `000;keyid`}, want: "signature:failure", detail: "seconds"},
		"without req":         {components: `"@authority"`, lines: `"@authority": HOST` + "\n", want: "signature:failure", detail: "req"},
		"only the target":     {components: `"@target-uri";req`, lines: `"@target-uri";req: https://HOST` + agents.WellKnownPath + "\n", want: "signature:failure"},
		"status":              {components: authority + `"@status"`, lines: authorityLine + `"@status": 200` + "\n", want: "signature:failure", detail: "@status"},
		"another host":        {components: authority[:len(authority)-1], lines: `"@authority";req: b.test` + "\n", want: "signature:failure", detail: "does not match"},
		"header on two lines": {components: authority + `"x"`, lines: authorityLine + `"x": a, b` + "\n", header: http.Header{"X": {"a", "b"}}, want: "signature:failure", detail: "first line"},
		"cached longer":       {header: http.Header{"Cache-Control": {"max-age=3600"}}, want: "caching:failure"},
		"shared longer":       {header: http.Header{"Cache-Control": {"max-age=60, s-maxage=3600"}}, want: "caching:failure"},
		"cached a bit longer": {header: http.Header{"Cache-Control": {"max-age=320"}}, want: "caching:failure"},
		"cached as long":      {header: http.Header{"Cache-Control": {"max-age=300"}}},
		"old, with Expires":   {header: http.Header{"Cache-Control": nil, "Expires": {"Fri, 15 Jan 2027 09:00:00 GMT"}, "Age": {"3500"}}, want: "caching:failure"},
		"never expires":       {params: [2]string{"expires=", "expires=99999999999;x="}},
		"nearly stale":        {header: http.Header{"Cache-Control": {"max-age=3600"}, "Age": {"3500"}}},
	}
}

func TestCloudflare(t *testing.T) {
	const now = 1_800_000_000
	for name, test := range cloudflareCases() {
		header, body := test.response("a.test", now)
		expectCloudflare(t, name, recorded("https://a.test"+test.path, header, body, now), test.want, test.detail)
	}
}

func TestCloudflareTakesOurDirectory(t *testing.T) {
	for _, maxAge := range []time.Duration{0, time.Second, 30 * 24 * time.Hour} {
		keys := []signer.DirectoryKey{{Key: firstKey.Private}, {Key: secondKey.Private, NotBefore: time.Now().Add(time.Hour)}}
		w := httptest.NewRecorder()
		d := testbot.Must(signer.NewDirectory(signer.DirectoryConfig{Keys: keys, MaxAge: maxAge}))
		if err := d.Serve(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, agents.WellKnownPath, nil), "a.test:8443"); err != nil {
			t.Fatal(err)
		}
		// The handler serves the same signatures for an hour.
		report := recorded("https://a.test:8443", w.Header(), w.Body.String(), time.Now().Add(time.Hour).Unix())
		expectCloudflare(t, maxAge.String(), report, "", "")
	}
}

func TestCloudflareWithoutAResponse(t *testing.T) {
	expectCloudflare(t, "plain HTTP", Directory(nil, "http://a.test", time.Now()), "fetch:failure", "")
}
