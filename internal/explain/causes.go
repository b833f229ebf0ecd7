package explain

import (
	"fmt"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
	"github.com/caddy-web-bot-auth/webbotauth/verifier"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/reason"
)

var causes = map[reason.Reason]string{
	reason.Malformed:         "A signature header breaks the syntax of RFC 9421. Look for missing quotes, and for a value that was cut short or wrapped.",
	reason.MissingParameter:  "Add the missing parameter to Signature-Input, and sign again.",
	reason.MissingComponent:  "Cover @authority, the Signature-Agent header and whatever the site asks for in Accept-Signature, and send every header that is covered.",
	reason.Expired:           "Sign each request just before sending it, and check the signer's clock.",
	reason.NotYetValid:       "Check the signer's clock.",
	reason.LifetimeTooLong:   "Set expires closer to created. A minute is enough.",
	reason.AlgorithmMismatch: "Set alg to the algorithm of the key that keyid names, such as ed25519, or leave it out.",
	reason.BadSignature:      "None of the usual mistakes explains it. Compare the signature base with the signer's, byte for byte. If they are equal, the signer's key is not the one that keyid names.",
	reason.BadDigest:         "The body is not the one that was digested. Digest the bytes as they are sent, after any compression, and mind a final newline.",
	reason.KeyExpired:        "Sign with a current key, or correct this key's nbf and exp.",
	reason.TestKey:           "Make a key of your own with: caddy web-bot-auth keygen --out bot.pem",
	reason.Replayed:          "This nonce was used before. Sign again for every request, retry and redirect.",
	reason.Denied:            "The site refuses this agent or key. Only its operator can change that.",
	reason.Impostor:          "The User-Agent names a bot, but the request came from an address that this bot's operator does not use.",
	reason.BadCertificate:    "The TLS client certificate is not one that the site accepts. Check its issuer, dates and names.",

	reason.UnknownAgent:           "The site verifies only the agents that it knows. Ask its operator to add the URL in Signature-Agent.",
	reason.UnknownKey:             "keyid must be the RFC 7638 thumbprint of a key that the agent publishes. A key that was just added may take until the directory's max-age to be seen.",
	reason.DirectoryUnavailable:   "The keys must be at a public address, over HTTPS, with no redirect. Test that with: caddy web-bot-auth check URL",
	reason.UnknownAuthority:       "Send the request to the site's own host name. If this is it, the operator must put it in the site address or the authority option.",
	reason.InsecureTransport:      "Send the request over HTTPS. If it was, the operator must list the load balancer in trusted_proxies.",
	reason.Unsupported:            "Sign without the feature that is named.",
	reason.BodyTooLarge:           "Send a smaller body, or do not cover content-digest.",
	reason.Busy:                   "The server is at one of its limits. Try again later.",
	reason.ReplayStoreUnavailable: "The server cannot record nonces at the moment. Try again later.",
	reason.Unverifiable:           "The User-Agent names a bot that cannot be proved by its address here. A signature would prove it.",
	reason.UnknownClient:          "The server does not know the client's public address. If a proxy or CDN is in front of it, the operator must list that in trusted_proxies.",
	reason.AddressesUnavailable:   "The server cannot get the bot's address list, or an answer from DNS, at the moment. Try again later.",
}

// causeOf returns the likely cause of the verdict, which for a failure is the first signature's.
func causeOf(r *verifier.Trace, verdict *verifier.Verdict) string {
	reports := r.Signatures
	if verdict.Status() == verifier.Unsigned {
		return whyUnsigned(r)
	}
	cause := causes[verdict.Reason]
	if len(reports) == 0 {
		return cause
	}
	switch s := reports[0].Signature; {
	case verdict.Reason == reason.Expired:
		return fmt.Sprintf("The signature expired %v ago. %s", between(s.Expires, r.Now), cause)
	case verdict.Reason == reason.NotYetValid && s.Created >= keys.MillisecondsFrom, verdict.Reason == reason.LifetimeTooLong && s.Expires >= keys.MillisecondsFrom:
		return "The signer counts in milliseconds. created and expires are Unix time in seconds."
	case verdict.Reason == reason.NotYetValid:
		return fmt.Sprintf("The signature is dated %v ahead. %s", between(s.Created, r.Now), cause)
	}
	return cause
}

func between(unix int64, now time.Time) time.Duration {
	return now.Sub(time.Unix(unix, 0)).Abs().Truncate(time.Second)
}

func whyUnsigned(r *verifier.Trace) string {
	switch header := r.Message.Header; {
	case header["Signature-Input"] != nil:
		return `No signature has tag="web-bot-auth". Add that parameter, with its quotes, and sign again.`
	case header["Signature"] != nil, header["Signature-Agent"] != nil:
		return "The Signature-Input header is missing. Send it along with Signature and Signature-Agent."
	}
	return "The request has no signature headers. If the sender added them, a redirect or a proxy dropped them. " +
		"A crawler that does not sign is known only to a site that has the crawlers option, or its token in user_agent."
}
