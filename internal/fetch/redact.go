package fetch

import (
	"net/url"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

const redacted = "REDACTED"

// Redact hides a URL's password and the values in its query, even if the URL is malformed. It returns
// the path of a file as it is.
func Redact(source string) string {
	safe, _ := redact(source)
	return safe
}

// redact also returns what it hid.
func redact(source string) (safe string, secrets []string) {
	if !agents.IsURL(source) {
		return source, nil
	}
	// hide keeps the name in a pair. A lone value, such as a token given as the user, is hidden whole.
	hide := func(pair, separator string) string {
		name, value, _ := strings.Cut(pair, separator)
		if strings.Trim(value, "=") == "" { // base64 may end in "="
			secrets = append(secrets, pair)
			return redacted
		}
		secrets = append(secrets, value)
		return name + separator + redacted
	}

	scheme, rest, _ := strings.Cut(source, "://")
	safe = scheme + "://"
	if at := userinfoEnd(source, rest); at >= 0 {
		if strings.Contains(rest[:at], "?") { // there is no telling a password from a query
			return safe + redacted, []string{rest}
		}
		safe += hide(rest[:at], ":")
		rest = rest[at:]
	}
	rest, query, _ := strings.Cut(rest, "?")
	if query == "" {
		return safe + rest, secrets
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		pairs[i] = hide(pair, "=")
	}
	return safe + rest + "?" + strings.Join(pairs, "&"), secrets
}

// userinfoEnd returns the index of the "@" before the host in what follows a URL's scheme, or -1. In
// a malformed URL any "@" may be that one, as an unescaped password is the usual cause.
func userinfoEnd(source, rest string) int {
	if _, err := url.Parse(source); err == nil {
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			rest = rest[:end]
		}
	}
	return strings.LastIndex(rest, "@")
}

// minSecretBytes keeps a value such as the 1 of "?v=1" from being hidden wherever it stands in a text.
const minSecretBytes = 6

// hideSecrets removes what [Redact] hides in source from a text that may repeat it, as an error page
// or a redirect to a login page does.
func hideSecrets(text, source string) string {
	safe, secrets := redact(source)
	text = strings.ReplaceAll(text, source, safe)
	for _, secret := range secrets {
		unescaped, _ := url.PathUnescape(secret) // empty if it is malformed
		for _, spelling := range []string{secret, unescaped, url.QueryEscape(secret)} {
			if len(spelling) >= minSecretBytes {
				text = strings.ReplaceAll(text, spelling, redacted)
			}
		}
	}
	return text
}
