package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testenv"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

func TestMain(m *testing.M) {
	serveIfChild()
	os.Exit(m.Run())
}

var quick = options{rounds: 1, scale: 0.0067}

func TestRunPrintsTables(t *testing.T) {
	o := quick
	o.cases = regexp.MustCompile("^(forged|cold|http2|mix)$")
	var out strings.Builder
	if err := run(t.Context(), o, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`\| Forged signature [^|]*\| [\d.]+ µs, [1-9]\d*/s \|`,
		`\| Cold key \| -?\d+\.\d\d \(`,
		`\| Mixed traffic[^|]*\| web_bot_auth \| [1-9]`,
		`\| HTTP/2 over TLS \| web_bot_auth \| [1-9]`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", want, &out)
		}
	}
}

func TestNginxIsMeasuredWithAndWithoutTheService(t *testing.T) {
	if testenv.Program(t, nginxProgram); runtime.GOOS != "linux" {
		t.Skip("nginx's CPU time can be read only on Linux")
	}
	o := quick
	o.cases = regexp.MustCompile("^nginx$")
	var out strings.Builder
	if err := run(t.Context(), o, &out); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`\| None \| [1-9].*\n\| Bare Caddy \| [1-9].*\n\| web_bot_auth[^|]*\| [1-9]`).MatchString(out.String()) {
		t.Errorf("a row is missing from:\n%s", &out)
	}
}

// A claim of any other bot would make the plugin fetch that bot's real list.
func TestVisitorsClaimOnlyAmendedCrawlers(t *testing.T) {
	for _, bot := range verifier.Catalog() {
		for _, token := range bot.UserAgents {
			for _, v := range mix() {
				if strings.Contains(strings.ToLower(v.userAgent), strings.ToLower(strings.TrimSuffix(token, "*"))) && !slices.Contains(claimedCrawlers, bot.Name) {
					t.Errorf("%q claims %s", v.userAgent, bot.Name)
				}
			}
		}
	}
}

func TestWrongVerdictsFailTheRun(t *testing.T) {
	for want, s := range map[string]scenario{
		// The baseline accepts replays, so only the plugin's counters show these. A GET may be repeated, so this is a POST.
		"1 of 40 requests were verified":               {reused: true, bodyBytes: 1},
		"0 of 40 requests were expired":                {sign: forge, outcome: "expired"},
		"baseline: a response has status 401, not 200": {sign: forge},
		"baseline: a response has status 200, not 401": {outcome: "missing_parameter", sign: func(s *testbot.Signature, r *http.Request) {
			s.Without("expires").Apply(r)
		}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if _, err := measure(t.Context(), s, quick); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestProfileIsWritten(t *testing.T) {
	t.Parallel()
	o := quick
	o.profiles = t.TempDir()
	if _, err := measure(t.Context(), scenario{name: "cold", cold: true}, o); err != nil {
		t.Fatal(err)
	}
	profile, err := os.ReadFile(filepath.Join(o.profiles, "cold.pprof"))
	if err != nil || http.DetectContentType(profile) != "application/x-gzip" {
		t.Errorf("got %.20q, %v", profile, err)
	}
}

func TestAddedCPUIsGivenInVerifications(t *testing.T) {
	var rounds []round
	for _, added := range []int{30, 10, 20} {
		r := round{unit: 50 * time.Microsecond}
		r.samples[bare] = sample{cpu: cpu{caddy: 80 * time.Microsecond}, latencies: make([]time.Duration, 2)}
		r.samples[plugin] = sample{cpu: cpu{caddy: time.Duration(80+2*added) * time.Microsecond}, latencies: make([]time.Duration, 2)}
		rounds = append(rounds, r)
	}
	if row := (result{rounds: rounds}).addedRow(); row[2] != "0.40 (0.20 to 0.60)" || row[3] != "20.0 (10.0 to 30.0)" {
		t.Errorf("got %q", row)
	}
}
