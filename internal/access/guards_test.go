package access

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

// A failed signature with a pinned key, or a bad certificate, claims a name but no agent.
func TestClaimWithoutAnAgentIsBlocked(t *testing.T) {
	r := rules(t, Config{Block: []string{"partner"}})
	for _, v := range []visitor{person, claiming("GPTBot", reason.BadSignature)} {
		v.verdict.Reason, v.verdict.Claim.Name = reason.BadSignature, "partner"
		if d := r.Decide(v.get("/")); d.Action != Blocked {
			t.Errorf("%+v: got %+v", v.verdict.Claim, d)
		}
	}
}

func TestBotsAtAProxysAddressHaveABudgetEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rules(t, Config{Limits: limits("* 3/m")})
		for _, token := range []string{"GPTBot", "Googlebot"} {
			wantBurst(t, r, claiming(token, reason.Unverifiable).from("10.0.0.1"), 3)
			wantBurst(t, r, claiming(token, reason.UnknownClient).from("198.51.100.1"), 3)
		}
	})
}

func TestServedCopyDisallowsNoTokenOfABotThatIsNotBlocked(t *testing.T) {
	own := verifier.Bot{Name: "own", UserAgents: []string{"Google-Extended"}}
	r := rules(t, Config{Bots: append([]verifier.Bot{own}, bots...), Block: []string{"purpose=training"}, Robots: robotsFile(t, "")})
	if got, _ := r.RobotsTxt(); strings.Contains(string(got), "Google-Extended") || !strings.Contains(string(got), "Applebot-Extended") {
		t.Errorf("got\n%s", got)
	}
}
