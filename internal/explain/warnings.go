package explain

import (
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/address"
	"github.com/caddy-web-bot-auth/webbotauth/internal/signature"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
)

// Warnings says why a server with the default rules would not verify a request that a more lenient
// verifier has traced. It leaves out what the trace has failed for.
func Warnings(trace *verifier.Trace, now time.Time) (warnings []string) {
	if len(trace.Signatures) > 0 && trace.Message.Scheme != "https" {
		warnings = append(warnings, "The request is plain HTTP, which a server verifies only from its own machine, from a trusted proxy or with allow_http.")
	}
	for i := range trace.Signatures {
		if report := &trace.Signatures[i]; report.Tried != nil {
			for _, warning := range slices.Concat(agentWarnings(report, trace), keyWarnings(report), timeWarnings(report, now)) {
				warnings = append(warnings, "Signature "+report.Signature.Label+": "+warning)
			}
		}
	}
	return warnings
}

func agentWarnings(report *signature.Report, trace *verifier.Trace) []string {
	switch {
	case trace.Message.Header["Signature-Agent"] == nil:
		return []string{"there is no Signature-Agent, so only a server that has pinned the key can verify it."}
	case report.ClaimedAgent == "":
		return []string{"Signature-Agent is not a quoted https URL that keys can be fetched from, so only a server that has pinned the key can verify it."}
	case isLocal(report.ClaimedAgent):
		return []string{"the agent is not at a public address, so a server fetches its keys only with an agent line or allow_networks."}
	}
	return nil
}

func isLocal(agent string) bool {
	u, err := url.Parse(agent)
	if err != nil {
		return false
	}
	addr, err := netip.ParseAddr(u.Hostname())
	return (err == nil && address.Private(addr)) || strings.HasSuffix("."+u.Hostname(), ".localhost")
}

func keyWarnings(report *signature.Report) (warnings []string) {
	key := report.Tried
	if report.Signature.KeyID != key.Thumbprint {
		warnings = append(warnings, "keyid is not the key's thumbprint, "+key.Thumbprint+". A server finds the key only if it has pinned or fetched it with this kid, and Cloudflare never does.")
	}
	if key.IsTestKey() {
		warnings = append(warnings, "the key is one of RFC 9421's examples, which a server refuses without allow_test_keys.")
	}
	return warnings
}

func timeWarnings(report *signature.Report, now time.Time) (warnings []string) {
	s := report.Signature
	if s.Expires-s.Created > int64(verifier.DefaultMaxLifetime/time.Second) {
		warnings = append(warnings, fmt.Sprintf("it is valid for longer than %v, which a server refuses unless it raises max_lifetime.", verifier.DefaultMaxLifetime))
	}
	if now.Add(-verifier.DefaultClockSkew).Unix() >= s.Expires || now.Add(verifier.DefaultClockSkew).Unix() < s.Created {
		warnings = append(warnings, "it is not current, so a server would refuse it now.")
	}
	return warnings
}
