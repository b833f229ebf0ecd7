package robots

import (
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-web-bot-auth/webbotauth/internal/useragent"
)

// Anyone is the token of the groups for bots that no other group names.
const Anyone = "*"

var inToken = newByteSet(alphanumeric + "-_.! ")

// Lists of AI crawlers name bots called Spider and LCC. Those words are also in the names of phones
// and in "Sogou web spider", so they count only where a client gives them as its whole name.
var (
	commonWords = []string{"spider", "lcc"}
	asWholeName = regexp.MustCompile(`(?i)(^|compatible; ?)(` + strings.Join(commonWords, "|") + `)($|[/;)]| \()`)
)

// deviceName matches the rest of the comment in which Android names a device. Lists of bad bots have
// words such as Titan, Zeus and Cosmos, and so do phones. A bot's own name follows "compatible".
var deviceName = regexp.MustCompile(`Android\b[^)]*?(compatible|\)|$)`)

// Key returns the name by which a product token, or the value of a User-agent line, is compared:
// in lower case, and without a version or comment. It is empty if the text names nothing.
func Key(token string) string { return string(appendKey(nil, token)) }

func appendKey(key []byte, token string) []byte {
	if token == Anyone || len(token) > 1 && token[0] == '*' && (token[1] == ' ' || token[1] == '\t') {
		return append(key, Anyone...)
	}
	end := 0
	for i := 0; i < len(token) && inToken[token[i]]; i++ {
		if token[i] != ' ' {
			end = i + 1
		}
	}
	// "Googlebot 2.1" names Googlebot, as it does for Google.
	if name := strings.TrimRight(token[:end], "0123456789."); strings.HasSuffix(name, " ") {
		end = len(strings.TrimRight(name, " "))
	}
	for _, b := range []byte(token[:end]) {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		key = append(key, b)
	}
	return key
}

// Policy returns the rules of the groups that name a token, or nil if none does.
func (f *File) Policy(token string) *Policy {
	var buffer [64]byte
	return f.policies[string(appendKey(buffer[:0], token))]
}

// PolicyOfSender returns the rules for the first product token in a User-Agent header that a group
// names, or nil if there is none. The tokens that people's browsers, apps and phones send never count.
func (f *File) PolicyOfSender(userAgent string) *Policy {
	if _, found := f.senders.Find(userAgent); !found {
		return nil // Nearly every person's request ends here.
	}
	userAgent = deviceName.ReplaceAllString(userAgent, "Android $1")
	common := ""
	for key := range f.senders.All(userAgent) {
		if !slices.Contains(commonWords, key) {
			return f.policies[key]
		}
		common = key
	}
	if common != "" && asWholeName.MatchString(userAgent) {
		return f.policies[common]
	}
	return nil
}

func indexSenders(policies map[string]*Policy) *useragent.Index[string] {
	senders := map[string]string{}
	for key := range policies {
		if key != Anyone && (!useragent.IsBrowserToken(key) || slices.Contains(commonWords, key)) {
			senders[key] = key
		}
	}
	if len(senders) == 0 {
		return nil
	}
	return useragent.NewIndex(senders)
}
