package explain

import (
	"iter"
	"regexp"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
)

// knownMistake is a mistake that has advice of its own. Its edit turns the right base into the signer's.
type knownMistake struct {
	name, cause string
	edit
}

// edit replaces matches of a pattern, in which ^ and $ are the ends of a line.
type edit struct {
	pattern *regexp.Regexp
	// replacement may use the pattern's groups, and the request's <port>, <query>, <scheme>,
	// <other-scheme> and <label>.
	replacement string
}

func replace(pattern, replacement string) edit {
	return edit{regexp.MustCompile("(?m)" + pattern), replacement}
}

const (
	authorityLine = `^("@authority": |"@target-uri": https?://)`
	host          = `(\[[^]\n]*]|[^:/?\n]+)`
	agentLine     = `^("signature-agent"\S*: )`
)

var mistakes = []knownMistake{
	{
		"default_port", "The signer put the default port in the authority. Leave out :443 for https and :80 for http.",
		replace(authorityLine+host+`($|[/?])`, "${1}${2}:<port>${3}"),
	},
	{
		"missing_port", "The signer left the port out of the authority. Any port but the scheme's default belongs in it.",
		replace(authorityLine+host+`:\d+`, "${1}${2}"),
	},
	{
		"scheme_in_authority", "The signer put the scheme in @authority. It is the host alone, with any port.",
		replace(`^"@authority": `, "${0}<scheme>://"),
	},
	{
		"wrong_scheme", "The signer signed the wrong scheme: http for https, or the reverse. Sign the URL that is requested. Behind a load balancer, the site must list it in trusted_proxies.",
		replace(`^("@scheme": |"@target-uri": )https?`, "${1}<other-scheme>"),
	},
	{
		"query_in_path", "The signer put the query in @path. The path ends before the question mark.",
		replace(`^"@path": .*`, "${0}?<query>"),
	},
	{
		"empty_path", "The signer signed an empty @path. For a URL without a path it is a single slash.",
		replace(`^("@path": )/$`, "${1}"),
	},
	{
		"bare_query", "The signer left the question mark out of @query. The value starts with one, even if there is no query.",
		replace(`^("@query": )\?`, "${1}"),
	},
	{
		"unquoted_agent", "The signer left the quotes around the Signature-Agent URL out of the base. Sign the value as it is sent, quotes included.",
		replace(agentLine+`"([^"\n]*)"`, "${1}${2}"),
	},
	{
		"quoted_agent", "The signer signed the Signature-Agent URL with quotes, but it arrived without them. A shell may have removed them.",
		replace(agentLine+`(https://.*)`, `${1}"${2}"`),
	},
	{
		"whole_agent_field", `The signer signed all of Signature-Agent for a component with a key parameter. Sign that member's value alone, without its name and "=".`,
		replace(`^"signature-agent";key="([^"\n]*)": `, "${0}${1}="),
	},
	{
		"unquoted_names", "The signer left out the quotes around the component names. Each line of the base starts with a quoted name.",
		replace(`^"([^"\n]*)"`, "${1}"),
	},
	{
		"label_in_params", "The signer put the label in the @signature-params line. Its value starts at the opening parenthesis.",
		replace(`^"@signature-params": `, "${0}<label>="),
	},
	{
		"trailing_newline", "The signer ended the base with a newline. The last line has none: use printf, not echo.",
		replace(`\z`, "\n"),
	},
	{
		"crlf", "The signer separated the lines of the base with CRLF. Use a single line feed.",
		replace(`\n`, "\r\n"),
	},
}

// knownGuesses yields each known mistake with the base that it leads to.
func knownGuesses(label, base string, m *httpsig.Message) iter.Seq2[*mistake, string] {
	port, otherScheme := "443", "http"
	if m.Scheme == "http" {
		port, otherScheme = "80", "https"
	}
	values := strings.NewReplacer(
		"<port>", port, "<scheme>", m.Scheme, "<other-scheme>", otherScheme,
		"<label>", label, "<query>", strings.ReplaceAll(m.Query(), "$", "$$"),
	)
	return func(yield func(*mistake, string) bool) {
		for _, known := range mistakes {
			if !yield(&mistake{known.name, known.cause}, known.pattern.ReplaceAllString(base, values.Replace(known.replacement))) {
				return
			}
		}
	}
}
