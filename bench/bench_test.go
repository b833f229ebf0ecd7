package main

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

func TestMain(m *testing.M) {
	serveIfChild()
	os.Exit(m.Run())
}

var quick = options{rounds: 1, scale: 0.005}

func TestRunPrintsTables(t *testing.T) {
	o := quick
	o.cases = regexp.MustCompile("^(forged|cold|http2)$")
	var out strings.Builder
	if err := run(t.Context(), o, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`\| Forged signature .* \| needs the case fresh \|`,
		`\| Cold key .* \| 1\.20: (met|\*\*missed)`,
		`\| HTTP/2 over TLS \| web_bot_auth \| [1-9]`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("nothing matches %s in:\n%s", want, &out)
		}
	}
}

func TestWrongVerdictsFailTheRun(t *testing.T) {
	for want, s := range map[string]scenario{
		// The baseline accepts replays, so only the plugin's counters show these.
		"1 of 40 requests were verified":               {reused: true},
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

func TestTargetsAreJudgedInVerifications(t *testing.T) {
	var rounds []round
	for _, added := range []int{30, 10, 20} {
		r := round{unit: 50 * time.Microsecond}
		r.samples[bare] = sample{cpu: 80 * time.Microsecond, latencies: make([]time.Duration, 2)}
		r.samples[plugin] = sample{cpu: time.Duration(80+2*added) * time.Microsecond, latencies: make([]time.Duration, 2)}
		rounds = append(rounds, r)
	}
	must, goal := report{}.judge(result{scenario{target: &target{must: 0.7, goal: 0.38}}, rounds})
	if must != "0.70: met" || goal != "0.38: **missed**, within the spread" {
		t.Errorf("got %q and %q", must, goal)
	}
}
