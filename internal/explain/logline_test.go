package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// logged returns the log line of a request that was signed with these headers covered, and then edited.
func logged(verdict string, edit map[string][]string, covered ...string) string {
	r := httptest.NewRequestWithContext(context.Background(), "GET", "https://a.test/", nil)
	r.Header.Set("Cookie", "a=b")
	r.Header.Set("Content-Digest", "sha-256=:Iw2DWNyOiJC0xY3utikS7i8gNXrpKlzIYbmOaP4xrLU=:")
	testbot.NewSignature(key, "").Cover(covered...).Apply(r)
	for name, values := range edit {
		if r.Header[name] = values; values == nil {
			delete(r.Header, name)
		}
	}
	return fmt.Sprintf(`{"logger":"http.log.access","request":{"remote_ip":"192.0.2.1","remote_port":"1","method":"GET","host":"a.test","uri":"/",`+
		`"tls":{},"headers":%s},"status":200,"web_bot_auth":{%s}}`, testbot.Must(json.Marshal(r.Header)), verdict)
}

func reportOn(text string) (*Report, error) {
	line, err := ParseLogLine(text)
	if err != nil {
		return nil, err
	}
	r, err := line.AsReceived()
	if err != nil {
		return nil, err
	}
	v := testbot.Must(verifier.New(verifier.Config{Hosts: []string{"*"}, Bots: []verifier.Bot{{Name: "key", Keys: key.JWK()}}}))
	defer v.Close()
	trace := v.DryRun(cmp.Or(line.Time, time.Now())).Trace(r, new(verifier.History))
	report := NewReport(&Run{Trace: trace, Verdict: trace.Verdict})
	line.Reconcile(report, trace, true)
	return report, nil
}

func TestWhatALogLacksIsNoFailure(t *testing.T) {
	const verified = `"verified":true,"method":"signature"`
	type edit = map[string][]string
	for _, c := range []struct{ line, outcome, note string }{
		{logged(verified, nil), "verified ", ""},
		{logged(verified, edit{"Signature": nil}), "verified ", "no Signature header"},
		{logged(verified, edit{"Signature": {"REDACTED"}}), "verified ", "no Signature header"},
		{logged(verified, edit{"Cookie": {"REDACTED"}}, "cookie"), "verified ", "hides a header"},
		{logged(verified, nil, "content-digest"), "verified ", "no body"},
		{logged(`"verified":true,"method":"mtls"`, edit{"Signature": nil, "Signature-Input": nil}), "verified ", "no client certificate"},
		{logged(verified, edit{"Cookie": {"c=d"}}, "cookie"), "invalid bad_signature", "another outcome: verified"},
		{logged(`"reason":"bad_signature"`, edit{"Signature": nil}), "invalid bad_signature", "no Signature header"},
		{logged("", edit{"Signature": nil}), "unverified unsupported", "no Signature header"},
	} {
		r := testbot.Must(reportOn(c.line))
		notes := strings.Join(r.Notes, " ")
		if fmt.Sprint(r.Status, " ", r.Reason) != c.outcome || !strings.Contains(notes, c.note) || (c.note == "" && notes != "") {
			t.Errorf("got %+v and %q, want %s and %q\nfor %s", r.Outcome, notes, c.outcome, c.note, c.line)
		}
	}
}

func TestSignatureThatExpiredDuringItsResponse(t *testing.T) {
	line := fmt.Sprintf(`{"ts":%d,`, time.Now().Add(time.Hour).Unix()) + logged(`"verified":true,"method":"signature"`, nil)[1:]
	if r := testbot.Must(reportOn(line)); r.Status != verifier.Verified || r.Cause != "" || !strings.Contains(r.Notes[0], "had expired by then") {
		t.Errorf("got %+v and %q", r.Explanation, r.Notes)
	}
}

func TestTextThatIsNotOneLogEntry(t *testing.T) {
	line := logged("", nil)
	for text, want := range map[string]string{
		line + "\n" + line:                      "several log entries",
		line[:50]:                               "cut short",
		`{"level":"info","msg":"serving"}`:      "not from the access log",
		`caddy[7]: {"level":"info",` + line[1:]: "behind a prefix",
		"2026/11/02 09:14:07.000\tINFO\thttp.log.access\thandled request\t{}": "console format",
	} {
		if _, err := reportOn(text); !IsLogLine(text) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzLogLine(f *testing.F) {
	f.Add(logged(`"reason":"replayed","rule":"require a","refused":true`, nil, "content-digest"))
	f.Add(logged("", map[string][]string{"Signature": nil}))
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := reportOn(text); err == nil && r.Status == "" {
			t.Error("the report has no status")
		}
	})
}
